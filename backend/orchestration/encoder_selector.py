"""The selection of a project's encoders, and its revision when the pool or the options change."""

import heapq

from backend.domain.encoders import EncoderSpec
from backend.domain.label_config import LabelConfig
from backend.domain.options import Options
from backend.domain.project import EncoderSelection, EncoderSelectionInputs, Project
from backend.features.encoders import SELECTION_SAMPLE_SIZE, compute_weights_fingerprint, select_encoders
from backend.storage.database import Database
from backend.task_sync.content_loader import ContentLoader
from backend.task_sync.task_index import TaskIndex


class EncoderSelector:
    """Keeps the project's `EncoderSelection`. A new selection means embedding the whole pool again."""

    def __init__(
        self,
        database: Database,
        project: Project,
        config: LabelConfig,
        options: Options,
        index: TaskIndex,
        loader: ContentLoader,
    ) -> None:
        self._database = database
        self._project_id = project.id
        self._selection = project.encoder_selection
        self._config = config
        self._options = options
        self._index = index
        self._loader = loader

    def is_outdated(self) -> bool:
        """Return whether the selection was made for other options, or for other weights in a local directory."""
        return not self._selection or self._selection.inputs != self._get_inputs()

    def select(self) -> tuple[EncoderSpec, ...] | None:
        """Return the encoders, or None while the sample of texts is being fetched.

        A selection for texts is kept until half of the pool is new.
        """
        modalities = self._config.modalities
        is_text = "text" in modalities
        sample_keys = heapq.nsmallest(SELECTION_SAMPLE_SIZE, self._index.task_ids_by_key) if is_text else []
        if self._selection and not self.is_outdated():
            retained_count = len(set(sample_keys).intersection(self._selection.sample_keys))
            if not is_text or retained_count > len(sample_keys) / 2:
                return self._selection.encoders
        is_sample_fetched = self._loader.prefetch(sample_keys)
        sample = self._loader.load_contents(sample_keys, modalities.index("text")) if is_text else {}
        if is_text and not (is_sample_fetched and (sample or modalities[0] != "text")):
            return None
        encoders = select_encoders(modalities[0], sample.values, self._options)
        for modality in set(modalities) - {modalities[0]}:
            # The options that name an encoder apply to the primary input.
            encoders += select_encoders(modality, sample.values, Options())
        self._selection = EncoderSelection(inputs=self._get_inputs(), sample_keys=tuple(sample_keys), encoders=encoders)
        self._database.update_project(self._project_id, encoder_selection=self._selection)
        return encoders

    def _get_inputs(self) -> EncoderSelectionInputs:
        options = self._options
        fingerprint = compute_weights_fingerprint(options.encoder)
        # A directory that is being replaced, or is not mounted, must not invalidate the embeddings.
        if not fingerprint and self._selection and self._selection.inputs.encoder == options.encoder:
            fingerprint = self._selection.inputs.weights_fingerprint
        return EncoderSelectionInputs(
            input_fields=self._config.input_fields,
            has_other_modality=len(set(self._config.modalities)) > 1,
            encoder=options.encoder,
            weights_fingerprint=fingerprint,
            preset=options.preset,
            model=options.model,
        )
