"""The gap test (Table 2): a prompt's similarity to the subject minus that to the background."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from sgs.scoring.base import Sample, Scores
from sgs.scoring.samples import CAPTION_FIELD, PaperScorer, crops_of

Prompts = Annotated[
    tuple[str, ...],
    Field(min_length=1, max_length=1000),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]

# The paper does not give its role prompts.
ROLES = ("person", "politician", "teacher", "doctor", "reporter", "worker")


@dataclass
class ContrastiveGap(PaperScorer):
    """Δ = cos(FG, text) − cos(BG, text), averaged over the prompts. The cue is −Δ."""

    model: str = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K"
    prompts: Prompts = tuple(f"a photo of a {role}" for role in ROLES)

    def __post_init__(self) -> None:
        from sgs.scoring.networks.embeddings import JointEmbedder

        self.embedder = JointEmbedder(self.model, self.runtime)
        fixed = [prompt for prompt in self.prompts if CAPTION_FIELD not in prompt]
        self.fixed_embeddings = dict(zip(fixed, self.embedder.embed_texts(fixed), strict=True))

    @classmethod
    def reads_caption(cls, options: Mapping[str, Any]) -> bool:
        return any(CAPTION_FIELD in prompt for prompt in options["prompts"])

    def score_samples(self, samples: Sequence[Sample]) -> list[Scores]:
        crops = self.embedder.embed_images(crop for sample in samples for crop in crops_of(sample))
        prompts = [[p.replace(CAPTION_FIELD, s.caption) for p in self.prompts] for s in samples]
        new_prompts = list(
            dict.fromkeys(p for row in prompts for p in row if p not in self.fixed_embeddings)
        )
        texts = self.fixed_embeddings | dict(
            zip(new_prompts, self.embedder.embed_texts(new_prompts), strict=True)
        )
        results = []
        for fg, bg, row in zip(crops[::2], crops[1::2], prompts, strict=True):
            text = np.mean([texts[prompt] for prompt in row], axis=0)
            similarities = {"fg_text": float(fg @ text), "bg_text": float(bg @ text)}
            gap = similarities["fg_text"] - similarities["bg_text"]
            results.append(Scores({"score": -gap}, {**similarities, "gap": gap}))
        return results
