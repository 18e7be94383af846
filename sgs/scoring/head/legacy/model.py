"""The loaded head of format 4."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from sgs.runtime.device import Arithmetic, Runtime
from sgs.scoring.backbones import load_backbone
from sgs.scoring.backbones.towers import read_tower_options
from sgs.scoring.head.legacy.cues import CUES
from sgs.scoring.head.legacy.regions import RegionEncoder
from sgs.scoring.head.legacy.weights import HeadWeights
from sgs.scoring.head.model import RegionHead
from sgs.scoring.head.words import SelectedWords, select_all_words


class _Float32Runtime(Runtime):
    """Up to format 4, a CLIP backbone ran in float32 under every precision."""

    reduced: Arithmetic = "float32"


class Format4Head(RegionHead):
    """Reads every word of a caption, in any language."""

    cue_names = CUES
    region_encoder_class = RegionEncoder

    @classmethod
    def load_backbone(cls, weights: HeadWeights, model: str, runtime: Runtime) -> Self:
        """Return the head of `weights` on the backbone `model`."""
        if read_tower_options(model)[0] == "clip":
            runtime = _Float32Runtime(runtime.device, runtime.precision)
        weights.check_backbone(backbone := load_backbone(model, runtime))
        return cls(
            backbone, cls.region_encoder_class(backbone, weights.mask_head), weights.cue_model
        )

    def _select_words(self, caption: str) -> SelectedWords:
        return select_all_words(caption)

    def _score_unread_word(self, word_scores: NDArray[np.float32]) -> NDArray[np.float32]:
        minima: NDArray[np.float32] = word_scores.min(axis=0)
        return minima
