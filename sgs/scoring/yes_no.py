"""A multimodal model's yes or no (Table 4), asked of the whole photo."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field
from scipy.special import expit

from sgs.regions.crops import Side
from sgs.scoring.base import Sample, Scores
from sgs.scoring.samples import CAPTION_FIELD, PaperScorer

# The paper does not give its question.
QUESTION = (
    "Is it plausible that the main person was really photographed in this place? Answer Yes or No."
)


@dataclass
class YesNo(PaperScorer):
    """The cue is the log-odds of "No" against "Yes", so the paper's rule is a threshold of 0.

    `answered` is the probability that the reply starts with either word. Where it is low, the
    model did not treat the prompt as a yes/no question.
    """

    model: str = "Qwen/Qwen2-VL-2B-Instruct"
    question: Annotated[str, Field(min_length=1)] = QUESTION
    max_side: Side = 512

    def __post_init__(self) -> None:
        from sgs.scoring.networks.answers import YesNoModel

        self.ask = YesNoModel(self.model, self.runtime, self.max_side)

    @classmethod
    def reads_caption(cls, options: Mapping[str, Any]) -> bool:
        return CAPTION_FIELD in options["question"]

    def score_samples(self, samples: Sequence[Sample]) -> list[Scores]:
        questions = [self.question.replace(CAPTION_FIELD, sample.caption) for sample in samples]
        return [_build_scores(*logs) for logs in self.ask([s.image for s in samples], questions)]


def _build_scores(log_yes: float, log_no: float) -> Scores:
    log_odds = log_no - log_yes
    details: dict[str, float | str] = {
        "answer": "No" if log_odds > 0 else "Yes",
        "p_no": float(expit(log_odds)),
        "answered": math.exp(log_yes) + math.exp(log_no),
    }
    return Scores({"score": log_odds}, details)
