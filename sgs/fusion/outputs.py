"""Fusion's inputs and outputs: arrays over N rows, their W words, and the detector's P pieces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from hammer.config import TYPES

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

type Evidence = Mapping[str, Float64Array]  # (N,) for each cue, on its calibrated scale.
type OutputKind = Literal["types", "box", "tokens"]
ALL_OUTPUTS: frozenset[OutputKind] = frozenset(["types", "box", "tokens"])

NEGATIVE_LOGIT = -20.0
MAX_LOGIT = 1e30  # Finite in float32.
NO_BOX = 1e-4


@dataclass(frozen=True)
class Detections:
    """A detector's outputs, in HAMMER's form."""

    binary_logits: Float32Array  # (N, 2): pristine, fake
    type_logits: Float32Array  # (N, 4)
    boxes: Float32Array  # (N, 4): normalized (cx, cy, w, h)
    token_logits: Float32Array  # (P, 2)
    provided: frozenset[OutputKind] = ALL_OUTPUTS  # The other arrays are placeholders.
    ranks_by_logit: bool = False  # Otherwise by `scores`, as HAMMER's published AUC does.

    @classmethod
    def create_empty(cls, rows: int, pieces: int) -> Self:
        """Return the outputs of a detector with no detection on any row."""
        pristine = np.array([0, NEGATIVE_LOGIT], dtype=np.float32)
        return cls(
            binary_logits=np.tile(pristine, (rows, 1)),
            type_logits=np.full((rows, len(TYPES)), NEGATIVE_LOGIT, dtype=np.float32),
            boxes=np.zeros((rows, 4), dtype=np.float32),
            token_logits=np.tile(pristine, (pieces, 1)),
        )

    @property
    def scores(self) -> Float32Array:
        # A float32 softmax, so that saturated scores tie as they do in the published AUC.
        shifted = self.binary_logits - np.maximum(*self.binary_logits.T)[:, None]
        pristine, fake = np.exp(shifted.astype(np.float64)).astype(np.float32).T
        scores: Float32Array = fake * (1 / (pristine + fake))
        return scores

    @property
    def ranking_scores(self) -> Float32Array:
        pristine, fake = self.binary_logits.T
        return fake - pristine if self.ranks_by_logit else self.scores

    @property
    def flags(self) -> BoolArray:
        return self.binary_logits[:, 1] > self.binary_logits[:, 0]

    @property
    def has_box(self) -> BoolArray:
        return find_given_boxes(self.boxes)

    @property
    def marked(self) -> BoolArray:
        return self.token_logits[:, 1] > self.token_logits[:, 0]

    def select(self, rows: IndexArray, pieces: IndexArray) -> Self:
        return replace(
            self,
            binary_logits=self.binary_logits.take(rows, axis=0),
            type_logits=self.type_logits.take(rows, axis=0),
            boxes=self.boxes.take(rows, axis=0),
            token_logits=self.token_logits.take(pieces, axis=0),
        )


@dataclass(frozen=True)
class SceneOutputs:
    cues: Mapping[str, Float64Array]  # (N,) each; higher is more suspect, NaN abstains
    subject_boxes: Float32Array  # (N, 4): normalized (cx, cy, w, h); NaN with no subject
    conflicts: Mapping[str, Float32Array]  # (W,) for each caption cue: log-odds against the word
    provided: frozenset[OutputKind] = frozenset(["box", "tokens"])

    def select(self, rows: IndexArray) -> Self:
        """Select `rows`. `conflicts` is unchanged, since `RawOutputs.piece_words` indexes it."""
        cues = {name: values.take(rows) for name, values in self.cues.items()}
        return replace(self, cues=cues, subject_boxes=self.subject_boxes.take(rows, axis=0))


@dataclass(frozen=True)
class RawOutputs:
    """The models' outputs before fusion. `base` is the base detector's."""

    piece_rows: IndexArray  # (P,): the row of each piece, ascending
    piece_words: IndexArray  # (P,): the index of each piece's word among the W words
    base: Detections | None
    scene: SceneOutputs | None

    def select(self, rows: IndexArray, pieces: IndexArray, piece_rows: IndexArray) -> Self:
        return type(self)(
            piece_rows,
            self.piece_words.take(pieces),
            self.base and self.base.select(rows, pieces),
            self.scene and self.scene.select(rows),
        )


def select_pieces(rows: IndexArray, piece_counts: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the indices of the pieces of `rows`, and for each piece its index into `rows`.

    `piece_counts` (N,) has the number of pieces in each row.
    """
    counts = piece_counts[rows]
    shifts = np.cumsum(piece_counts)[rows] - np.cumsum(counts)
    pieces = np.repeat(shifts, counts) + np.arange(counts.sum())
    return pieces, np.repeat(np.arange(len(rows)), counts)


def find_given_boxes(boxes: Float32Array) -> BoolArray:
    """Return which boxes (N, 4) are predictions. HAMMER's "no box" is a box at the origin."""
    x0, y0, x1, y1 = convert_cxcywh_to_xyxy(boxes).T >= NO_BOX
    is_given: BoolArray = x0 | y0 | x1 | y1
    return is_given


def convert_cxcywh_to_xyxy(boxes: Float32Array) -> Float32Array:
    """Convert (cx, cy, w, h) to (x0, y0, x1, y1)."""
    cx, cy, w, h = boxes.T
    return np.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]).T


def convert_xyxy_to_cxcywh(boxes: Float32Array) -> Float32Array:
    """Convert (x0, y0, x1, y1) to (cx, cy, w, h)."""
    x0, y0, x1, y1 = boxes.T
    return np.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], axis=-1)
