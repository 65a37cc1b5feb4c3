"""The description of an encoder, which the server, the workers and saved models share."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from backend.domain.contents import Modality


class ImageInputSize(BaseModel):
    """The side, in pixels, of the square whose area an image is resized to before it is encoded."""

    model_config = ConfigDict(frozen=True)

    side: int
    thumbnail_side: int
    """The same for an image whose longer side is at most 64 pixels."""


class EncoderSpec(BaseModel):
    """Everything that determines the embeddings of an encoder. It is part of the stored formats."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["text", "image", "pixels"]
    name: str
    """A Hugging Face model name, or a local directory."""
    cache_name: str
    """The name under which its embeddings are cached. It differs between encoders whose embeddings differ."""
    commit: str | None = None
    """The Hugging Face commit, which is recorded when a worker first loads the encoder."""
    input_size: ImageInputSize | None = None
    run_id: str | None = None
    """The fine-tuning run whose weights it uses, if any."""

    @property
    def modality(self) -> Modality:
        return "text" if self.kind == "text" else "image"

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each matrix that it outputs. A frozen text encoder also outputs an inner layer."""
        if self.run_id:
            return (f"run {self.run_id}",)
        return (self.cache_name, f"{self.cache_name} inner") if self.kind == "text" else (self.cache_name,)

    def with_run(self, run_id: str | None) -> Self:
        """Return this encoder with the weights of the fine-tuning run `run_id`, or the frozen one for None."""
        return self.model_copy(update={"run_id": run_id})

    def with_commit(self, commit: str | None) -> Self:
        """Return this encoder with `commit`, unless it has one already."""
        return self.model_copy(update={"commit": self.commit or commit})

    def shares_weights_with(self, other: EncoderSpec) -> bool:
        """Return whether both start from the same pretrained weights. An unrecorded commit matches any."""
        return self.cache_name == other.cache_name and len({self.commit, other.commit} - {None}) <= 1


PIXEL_ENCODER = EncoderSpec(kind="pixels", name="pixels", cache_name="pixels")
"""Gradient histograms, which need no pretrained weights."""
