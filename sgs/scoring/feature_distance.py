"""The vision-only baseline (Table 3): the distance between the two crops' features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sgs.scoring.base import Sample, Scores
from sgs.scoring.samples import PaperScorer, crops_of


@dataclass
class FeatureDistance(PaperScorer):
    """The cue is the Euclidean distance, from 0 to 2, between the unit class tokens."""

    model: str = "facebook/dinov2-base"

    def __post_init__(self) -> None:
        from sgs.scoring.networks.embeddings import ImageEmbedder

        self.embedder = ImageEmbedder(self.model, self.runtime)

    def score_samples(self, samples: Sequence[Sample]) -> list[Scores]:
        crops = self.embedder.embed_images(crop for sample in samples for crop in crops_of(sample))
        distances = np.linalg.norm(np.subtract(crops[::2], crops[1::2]), axis=1).tolist()
        return [Scores({"score": distance}, {"distance": distance}) for distance in distances]
