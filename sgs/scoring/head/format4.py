"""Head format 4, on a SigLIP or CLIP backbone. Importing this does not import torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sgs.config.fields import Precision
from sgs.scoring.head.base import SceneHead
from sgs.scoring.head.words import build_truncation_notes
from sgs.scoring.head_file import HeadFormat

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime
    from sgs.scoring.head.weights import HeadWeights


class Format4(HeadFormat):
    cue_names = ("fg_text", "bg_text", "fg_bg", "backdrop")
    precision: Precision | None = "fast"
    scoring_version: int | None = 2
    unbounded_tensors = ("onsets",)

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.weights import HeadWeights

        return HeadWeights.load(path)

    def load_head(self, path: Path, runtime: "Runtime", model: str) -> SceneHead:
        from sgs.scoring.backbones import load_backbone
        from sgs.scoring.head.model import Format4Head

        return Format4Head(self.load_weights(path), load_backbone(model, runtime))

    def read_image_size(self, model: str) -> int:
        from sgs.scoring.backbones import read_dimensions

        return read_dimensions(model).image_size

    def build_caption_notes(self, model: str, captions: Sequence[str]) -> dict[str, list[str]]:
        return build_truncation_notes(model, captions)
