"""Features of the relation between the fields of an item, for pairs, candidates and images with captions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, islice, pairwise
from typing import Literal, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from strategies.projections import DEFAULT_DIMENSION_COUNT, SVD_ITERATION_COUNT, SvdProjection, normalize_rows

type RelationKind = Literal["similarity", "difference", "mean", "interaction"]
"""`interaction` relates two fields with different encoders. The others relate fields with the same encoders."""

# Limits on the size of a projection: the pairs that have a difference, and each field's dimensions in an interaction.
MAX_DIFFERENCE_PAIR_COUNT = 3
INTERACTION_DIMENSION_COUNT = 16


@dataclass(frozen=True)
class RelationProjection:
    """Combines the embeddings of several fields, then centres, projects and scales the result.

    A field that an item lacks has a row of NaN, and each term that involves it takes the pool's mean.
    """

    kind: RelationKind
    part_widths: tuple[tuple[int, ...], ...]
    """For each field, the width of each of its embedding matrices."""
    reductions: tuple[SvdProjection, ...]
    """For `interaction`, the projection of each field to a few dimensions."""
    mean: np.ndarray
    components: np.ndarray

    @classmethod
    def fit(cls, parts: Sequence[np.ndarray], kind: RelationKind, part_counts: Sequence[int]) -> Self:
        """Fit to a pool. `parts` holds `part_counts[i]` consecutive matrices for field i."""
        fields = _split_parts(parts, part_counts)
        reductions = tuple(
            SvdProjection.fit([part[~np.isnan(field[0][:, 0])] for part in field], INTERACTION_DIMENSION_COUNT)
            for field in fields
            if kind == "interaction"
        )
        part_widths = tuple(tuple(part.shape[1] for part in field) for field in fields)
        unfitted = cls(kind, part_widths, reductions, np.empty(0), np.empty(0))
        terms = unfitted._combine(parts)
        mean = _compute_nan_mean(terms)
        centered = np.nan_to_num(terms - mean)
        if kind == "similarity":
            # The cosines of different encoders have very different ranges.
            components = np.diag(1 / centered.std(axis=0).clip(1e-4))
        else:
            component_count = min(DEFAULT_DIMENSION_COUNT, *centered.shape)
            components = randomized_svd(centered, component_count, n_iter=SVD_ITERATION_COUNT, random_state=0)[2].T
        row_norm = np.sqrt(np.square(centered @ components).sum(axis=1).mean())
        return replace(unfitted, mean=mean, components=np.ascontiguousarray(components / row_norm.clip(1e-4)))

    def __call__(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(np.nan_to_num(self._combine(parts) - self.mean) @ self.components, np.float32)

    def _combine(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        widths = [width for field_widths in self.part_widths for width in field_widths]
        # A field that no item has may arrive as one column of NaN.
        full_parts = [np.broadcast_to(part, (len(part), width)) for part, width in zip(parts, widths, strict=True)]
        fields = _split_parts(list(map(normalize_rows, full_parts)), list(map(len, self.part_widths)))
        return np.hstack(list(self._compute_terms(fields)))

    def _compute_terms(self, fields: Sequence[Sequence[np.ndarray]]) -> Iterator[np.ndarray]:
        match self.kind:
            case "similarity":
                for first, second in combinations(fields, 2):
                    yield from ((u * v).sum(axis=1, keepdims=True) for u, v in zip(first, second, strict=True))
            case "difference":
                for first, second in islice(combinations(fields, 2), MAX_DIFFERENCE_PAIR_COUNT):
                    yield from (normalize_rows(np.abs(u - v)) for u, v in zip(first, second, strict=True))
            case "mean":
                yield from (_compute_nan_mean(np.stack(outputs)) for outputs in zip(*fields, strict=True))
            case "interaction":
                u, v = (reduce(field) for reduce, field in zip(self.reductions, fields, strict=True))
                yield (u[:, :, None] * v[:, None, :]).reshape(len(u), -1)


def _split_parts(parts: Sequence[np.ndarray], part_counts: Sequence[int]) -> list[Sequence[np.ndarray]]:
    return [parts[start:end] for start, end in pairwise(accumulate(part_counts, initial=0))]


def _compute_nan_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, ignoring NaN. It is 0 where every value is NaN."""
    return np.asarray(np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1), np.float32)
