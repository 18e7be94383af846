"""How each earlier format differs from the next one. Importing this does not import torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from sgs.scoring.head.base import SceneHead
from sgs.scoring.head.format4 import Format4

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime
    from sgs.scoring.head.weights import HeadWeights


class Format3(Format4):
    precision = None

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.legacy.networks import Format3CueModel
        from sgs.scoring.head.weights import HeadWeights

        return HeadWeights.load(path, Format3CueModel, absent_prefixes=("bank.", "fingerprint"))


class Format2(Format3):
    implied_model = "google/siglip-base-patch16-224"
    scoring_version = None
    absent_prefixes: tuple[str, ...] = ()

    def load_weights(self, path: Path) -> "HeadWeights":
        from sgs.scoring.head.legacy.networks import Format2CueModel
        from sgs.scoring.head.weights import HeadWeights

        return HeadWeights.load(path, Format2CueModel, self.absent_prefixes)

    def load_head(self, path: Path, runtime: "Runtime", model: str) -> SceneHead:
        from sgs.scoring.backbones import load_backbone
        from sgs.scoring.head.legacy.networks import Format2Head

        return Format2Head(self.load_weights(path), load_backbone(model, runtime))


class Format1(Format2):
    accepts_unnamed_calibration = True
    absent_prefixes = ("mask.outliner.", "describes.")
