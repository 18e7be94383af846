"""The interface of a scorer: regions and a caption in, named scores out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from sgs.base.store import Row
from sgs.config.fields import CueKind
from sgs.data.masks import Mask, PackedMask


@dataclass(frozen=True)
class Sample:
    """An RGB photo, its raw caption ("" for none) and its subject mask (H, W), if it has one."""

    image: Image
    caption: str
    mask: Mask | None


@dataclass(frozen=True)
class Scores:
    """One scorer's outputs for one sample.

    cues: fusion's inputs. Higher is more suspect; a cue left out abstains.
    details: additional fields of the predictions file, such as `sim_fg_bg`.
    words: arrays with one value for each of `caption.split()`. Under a caption cue's name, how
        strongly the word conflicts with that region, as log-odds: above zero marks it.
    embeddings: the scene head's unit vectors of `foreground`, `background`, `image` and `caption`.
        They are not stored.
    subject: the mask, which only a segmenter's stage or the scene head's stage sets.
    """

    cues: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, float | str | None] = field(default_factory=dict)
    words: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    embeddings: Mapping[str, NDArray[np.float32]] = field(default_factory=dict, compare=False)
    subject: PackedMask | None = None

    @classmethod
    def parse(cls, row: Row) -> Self:
        """Read a row of a store."""
        words = {name: np.array(v, np.float32) for name, v in row.get("words", {}).items()}
        subject = row.get("subject") and PackedMask(**row["subject"])
        return cls(row.get("cues", {}), row.get("details", {}), words, subject=subject)


class Scorer(Protocol):
    cues: ClassVar[Mapping[str, CueKind]]

    def __call__(self, samples: Sequence[Sample]) -> list[Scores]:
        """Return the scores of each sample. They must not depend on the other samples."""
