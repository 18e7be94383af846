"""HAMMER as a base detector."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from hammer.captions import Caption
from hammer.images import normalize_pixels
from sgs.base import hub
from sgs.config import EvalConfig
from sgs.data.pixels import ImageTransform
from sgs.detectors import networks
from sgs.detectors.base import AttentionModel, BaseDetector, DetectorModel
from sgs.detectors.hammer import checkpoints
from sgs.detectors.hammer.architecture import build_architecture
from sgs.detectors.hammer.small import SMALL_SUFFIX, SmallConfig
from sgs.fusion.outputs import Float32Array

if TYPE_CHECKING:
    from torch import nn

    from sgs.runtime.device import Runtime

PUBLISHED: Mapping[str, float] = {
    **{"AUC_cls": 93.19, "EER_cls": 14.10, "ACC_cls": 86.39},
    **{"MAP": 86.22, "CF1": 79.37, "OF1": 80.37},
    **{"IOU_score": 76.45, "IOU_ACC_50": 83.75, "IOU_ACC_75": 76.06},
    **{"Precision_tok": 75.01, "Recall_tok": 68.02, "F1_tok": 71.35},
}
"""HAMMER on DGM4's test split (Shao, Wu and Liu, CVPR 2023)."""


class HammerDetector(BaseDetector):
    """Runs the config's checkpoint, or a `network` that is being trained."""

    name = "HAMMER"
    published: Mapping[str, float] | None = PUBLISHED

    def __init__(self, config: EvalConfig, network: "nn.Module | None" = None) -> None:
        self.config, self.network, self.small = config, network, None
        self.architecture = build_architecture(config)
        if network is None:
            self.path = checkpoints.require_checkpoint(config)
            self.small = SmallConfig.read(self.path) if self.path.suffix == SMALL_SUFFIX else None
        if self.small:
            self.name, self.published = checkpoints.SMALL, None

    @property
    def store_name(self) -> str:
        return "hammer"

    def get_settings(self) -> dict[str, Any]:
        sources = [str(self.path), *(self.small.models if self.small else ())]
        return {
            "weights": "+".join(map(hub.get_revision, sources)),
            "architecture": asdict(self.architecture),
            **networks.get_caption_settings(self.config),
        }

    def get_image_transform(self) -> ImageTransform:
        return networks.build_image_transform(self.config)

    def load_model(self, runtime: "Runtime") -> DetectorModel:
        network = self.network or runtime.optimize(
            checkpoints.load_network(self.path, self.architecture, self.small), exact=True
        )
        return partial(networks.run_network, network)

    def load_attention_model(self) -> AttentionModel:
        import torch

        from hammer.heatmap import compute_grad_cam

        # `load_model` rebuilds the network's layers for speed, and those have no gradients.
        network = checkpoints.load_network(self.path, self.architecture, self.small)
        network.requires_grad_(False)

        def compute_attention(image: Image, caption: Caption) -> Float32Array:
            pixels = normalize_pixels(torch.from_numpy(self.get_image_transform()(image))[None])
            ids = torch.from_numpy(caption.ids).long()[None]
            return compute_grad_cam(network, pixels, ids).numpy()

        return compute_attention

    def get_notes(self) -> list[str]:
        note = (
            "The detector is hammer-small, a demonstration model trained on simple edits. "
            "Its figures say nothing about the released HAMMER."
        )
        return [note] if self.small else []
