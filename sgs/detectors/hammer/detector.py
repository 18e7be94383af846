"""HAMMER as a base detector."""

import weakref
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

    from hammer.model import Hammer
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
        self._float32_network: weakref.ref[Hammer] | None = None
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
        import torch

        if self.network:
            return partial(networks.run_network, self.network)
        with torch.inference_mode(False):  # Grad-CAM cannot use inference tensors.
            network = self._load_network()
            optimized = runtime.optimize(network, exact=True)
        if runtime.get_dtype_name(exact=True) == "float32":
            self._float32_network = weakref.ref(network)  # Weak, so that a pipeline can free it.
        return partial(networks.run_network, optimized)

    def load_attention_model(self) -> AttentionModel:
        import torch

        from hammer.heatmap import compute_grad_cam
        from sgs.runtime.device import enforce_ieee_float32

        network = self._get_differentiable_network()
        device = next(network.fusion_encoder.parameters()).device

        def compute_attention(image: Image, caption: Caption) -> Float32Array:
            pixels = torch.from_numpy(self.get_image_transform()(image))[None].to(device)
            ids = torch.from_numpy(caption.ids).long()[None].to(device)
            # The block also excludes the test loop, which must not run Grad-CAM's hook.
            with enforce_ieee_float32():
                return compute_grad_cam(network, normalize_pixels(pixels), ids).cpu().numpy()

        return compute_attention

    def _load_network(self) -> "Hammer":
        return checkpoints.load_network(self.path, self.architecture, self.small)

    def _get_differentiable_network(self) -> "Hammer":
        """Return a float32 network for Grad-CAM, sharing all it can with `load_model`'s network."""
        from torch import nn

        loaded = self._float32_network() if self._float32_network else None
        if loaded and isinstance(loaded.binary_head[0], nn.Linear):
            return loaded
        # Packed and int8 layers have no gradients. The encoders need none, and their memory-mapped
        # weights are not read if the loaded encoders replace them.
        network = self._load_network().requires_grad_(False)
        if loaded:
            network.image_encoder, network.text_encoder = loaded.image_encoder, loaded.text_encoder
        return network

    def get_notes(self) -> list[str]:
        note = (
            "The detector is hammer-small, a demonstration model trained on simple edits. "
            "Its figures say nothing about the released HAMMER."
        )
        return [note] if self.small else []
