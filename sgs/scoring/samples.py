"""What the paper's scorers take from a sample: its two crops, and prompts with its caption."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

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
    """With no subject it abstains or, without `needs_subject`, takes the paper's centre square.

    Subclasses import their networks as they are built, so that stored runs reopen without torch.
    """

    cues: ClassVar[Mapping[str, CueKind]] = {"score": "picture"}
    pretrained: ClassVar[tuple[str, ...]] = ("model",)

    runtime: "Runtime"
    needs_subject: bool = True

    def __call__(self, samples: Sequence[Sample]) -> list[Scores]:
        usable = {
            index: sample for index, sample in enumerate(samples) if self._is_scorable(sample)
        }
        scores = self.score(list(usable.values())) if usable else []
        found = dict(zip(usable, scores, strict=True))
        return [found.get(index, Scores()) for index in range(len(samples))]

    @abstractmethod
    def score(self, samples: Sequence[Sample]) -> list[Scores]:
        """Score samples, of which there is at least one, without abstaining."""

    def get_prompt_text(self) -> str:
        return ""

    def _is_scorable(self, sample: Sample) -> bool:
        if CAPTION_FIELD in self.get_prompt_text() and not sample.caption.strip():
            return False
        return (
            not self.needs_subject
            or sample.mask is not None
            or bool(_get_precomputed_crops(sample))
        )
