"""How each earlier format differs from the next one. Importing this does not import torch."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sgs.config.fields import Precision
from sgs.scoring.backbones import read_dimensions
from sgs.scoring.head.base import SceneHead
from sgs.scoring.head.words import build_truncation_notes
from sgs.scoring.head_file import HeadFormat, HeadInfo

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime
    from sgs.scoring.head.legacy.weights import HeadWeights


class Format4(HeadFormat):
    cue_names = ("fg_text", "bg_text", "fg_bg", "backdrop")
    precision: Precision | None = "fast"
    scoring_version: int | None = 2
    unbounded_tensors = ("onsets",)

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.legacy.weights import HeadWeights

        return HeadWeights.load(path)

    def load_head(self, path: Path, runtime: "Runtime", info: HeadInfo) -> SceneHead:
        from sgs.scoring.head.legacy.model import Format4Head

        return Format4Head.load_backbone(self.load_weights(path), info.model, runtime)

    def read_image_size(self, model: str) -> int:
        return read_dimensions(model).image_size

    def build_caption_notes(
        self, model: str, captions: Sequence[str], judged: Container[str]
    ) -> dict[str, list[str]]:
        return build_truncation_notes(model, captions)


class Format3(Format4):
    precision = None

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.legacy.networks import Format3CueModel
        from sgs.scoring.head.legacy.weights import HeadWeights

        return HeadWeights.load(path, Format3CueModel, absent_prefixes=("bank.", "fingerprint"))


class Format2(Format3):
    implied_model = "google/siglip-base-patch16-224"
    scoring_version = None
    absent_prefixes: tuple[str, ...] = ()

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.legacy.networks import Format2CueModel
        from sgs.scoring.head.legacy.weights import HeadWeights

        return HeadWeights.load(path, Format2CueModel, self.absent_prefixes)

    def load_head(self, path: Path, runtime: "Runtime", info: HeadInfo) -> SceneHead:
        from sgs.scoring.head.legacy.networks import Format2Head

        return Format2Head.load_backbone(self.load_weights(path), info.model, runtime)


class Format1(Format2):
    accepts_unnamed_calibration = True
    absent_prefixes = ("mask.outliner.", "describes.")
