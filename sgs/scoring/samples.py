"""The base class of the paper's scorers, and the two crops of a sample."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from sgs.config.fields import CueKind
from sgs.regions.crops import Crops, cut_crops
from sgs.scoring.base import Sample, Scores

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

CAPTION_FIELD = "{caption}"


@dataclass(frozen=True)
class CutSample(Sample):
    """A sample whose crops may have been made elsewhere."""

    crops: Crops | None = None


def crops_of(sample: Sample) -> Crops:
    """Return the sample's precomputed crops, or cut them as `sgs make_crops` does."""
    return _get_precomputed_crops(sample) or cut_crops(sample.image, sample.mask)


def _get_precomputed_crops(sample: Sample) -> Crops | None:
    return sample.crops if isinstance(sample, CutSample) else None


@dataclass
class PaperScorer(ABC):
    """The base class of the paper's scorers.

    On a sample with no subject, the scorer abstains if `needs_subject` is set, and otherwise uses
    the paper's centre square. Subclasses import their networks in the constructor, so that a run
    whose outputs are stored does not import torch.
    """

    cues: ClassVar[Mapping[str, CueKind]] = {"score": "picture"}
    pretrained: ClassVar[tuple[str, ...]] = ("model",)

    runtime: "Runtime"
    needs_subject: bool = True

    def __call__(self, samples: Sequence[Sample]) -> list[Scores]:
        usable = {
            index: sample for index, sample in enumerate(samples) if self._is_scorable(sample)
        }
        scores = self.score_samples(list(usable.values())) if usable else []
        scores_by_index = dict(zip(usable, scores, strict=True))
        return [scores_by_index.get(index, Scores()) for index in range(len(samples))]

    @abstractmethod
    def score_samples(self, samples: Sequence[Sample]) -> list[Scores]:
        """Return the scores of `samples`, which is not empty. No sample abstains."""

    @classmethod
    def reads_caption(cls, options: Mapping[str, Any]) -> bool:
        """Return whether a scorer with these `options` reads the caption."""
        return False

    def _is_scorable(self, sample: Sample) -> bool:
        if self.reads_caption(vars(self)) and not sample.caption.strip():
            return False
        return (
            not self.needs_subject
            or sample.mask is not None
            or bool(_get_precomputed_crops(sample))
        )
