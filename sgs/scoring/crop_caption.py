"""The paper's checker (Table 1): caption both crops, and compare the captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from sgs.scoring.base import Sample, Scores
from sgs.scoring.samples import PaperScorer, crops_of

CAPTION_MODEL = "Salesforce/blip-image-captioning-base"
STS_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_NEW_TOKENS = 16
THRESHOLD = 0.55


def compute_sts01(cosine: float) -> float:
    """Return the paper's score. It is discontinuous at zero, so rank by the cosine instead."""
    return min(1.0, cosine) if cosine >= 0 else max(0.0, (cosine + 1) / 2)


def get_label(score: float, threshold: float = THRESHOLD) -> str:
    return "Match" if score >= threshold else "Mismatch"


@dataclass
class CropCaption(PaperScorer):
    """Compares the crops' captions. The cue is 1 − cosine; the paper's threshold is 0.45."""

    pretrained: ClassVar[tuple[str, ...]] = ("model", "sts_model")

    model: str = CAPTION_MODEL
    sts_model: str = STS_MODEL
    max_new_tokens: Annotated[int, Field(ge=1, le=256)] = MAX_NEW_TOKENS
    prompt: Annotated[str, Field(pattern=r"^[^{}]*$")] | None = None

    def __post_init__(self) -> None:
        from sgs.scoring.networks.captions import Captioner
        from sgs.scoring.networks.sentences import SentenceSimilarity

        self.caption = Captioner(self.model, self.runtime, self.max_new_tokens, self.prompt)
        self.cosines = SentenceSimilarity(self.sts_model, self.runtime.device)

    def score_samples(self, samples: Sequence[Sample]) -> list[Scores]:
        texts = self.caption(crop for sample in samples for crop in crops_of(sample))
        fg, bg = texts[::2], texts[1::2]
        return list(map(_build_scores, fg, bg, self.cosines(fg, bg)))


def _build_scores(fg_text: str, bg_text: str, cosine: float) -> Scores:
    score = compute_sts01(cosine)
    texts = {"fg_text": fg_text, "bg_text": bg_text, "label": get_label(score)}
    return Scores({"score": 1 - cosine}, {**texts, "sts01": score, "cosine": cosine})
