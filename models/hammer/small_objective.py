"""hammer-small's losses: HAMMER's six, and a seventh that supervises the patch scores."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hammer.losses import compute_box_losses, compute_masked_mean
from hammer.objective import Objective, TrainingBatch
from hammer.small import PatchBoxHead, get_patch_centres
from hammer.small_backbones import GRID


class SmallObjective(Objective):
    def run_momentum_encoders(self, batch: TrainingBatch) -> tuple[Tensor, Tensor | None]:
        if not self.config.token_momentum:  # The keys depend on the first tokens alone.
            batch = batch._replace(image=batch.image[:, :1], text=batch.text[:, :1])
        return super().run_momentum_encoders(batch)

    def compute_box_losses(
        self, image: Tensor, boxes: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        patches = self.model.get_submodule("box_pooler")
        assert isinstance(patches, PatchBoxHead)
        is_annotated, targets = targets[:, 0].isfinite(), targets.nan_to_num()
        has_box = targets[:, 2] > 0
        spread = (targets[:, None, 2:] / 4).clamp(min=0.4 / GRID)
        offsets = (get_patch_centres(image.device) - targets[:, None, :2]) / spread
        proximity = (-offsets.square().sum(dim=-1) / 2).softmax(dim=1)
        expected = torch.cat([~has_box[:, None], proximity * has_box[:, None]], dim=1)
        choice = F.cross_entropy(patches.compute_patch_logits(image), expected, reduction="none")
        distance, overlap = compute_box_losses(boxes, targets, has_box)
        return {
            "bbox": distance,
            "giou": overlap,
            "patch": compute_masked_mean(choice, is_annotated),
        }
