"""HAMMER's losses. Boxes are normalized (cx, cy, w, h), and zero where there is none."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, generalized_box_iou_loss

IGNORED = -100  # The label of padding, and of unannotated pieces.


def compute_contrastive_loss(
    online: Tensor, momentum: Tensor, queues: Tensor, fake: Tensor, temp: Tensor, alpha: float
) -> Tensor:
    """Contrast pristine images with captions, and each online feature with its momentum one.

    `online` and `momentum` are unit vectors (2, B, E), and `queues` is (2, E, Q): image, then text.
    """
    keys = torch.cat([momentum.mT, queues], dim=2)
    own = torch.arange(len(fake), device=fake.device)
    with torch.no_grad():
        targets = alpha * (momentum.flip(0) @ keys / temp).softmax(dim=-1)
        # A fake pair has no positive, so its target row sums to alpha, as in the original.
        targets[:, own, own] += (1 - alpha) * ~fake
    cross_modal_loss = F.cross_entropy(
        (online.flip(0) / temp @ keys).flatten(0, 1), targets.flatten(0, 1)
    )
    intra_modal_loss = F.cross_entropy((online / temp @ keys).flatten(0, 1), own.repeat(2))
    return (cross_modal_loss + intra_modal_loss) / 2


def compute_box_losses(boxes: Tensor, targets: Tensor, is_counted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean L1 distance and the mean of 1 − GIoU over the `is_counted` rows."""
    distance = (boxes - targets).abs().sum(dim=1)
    corners = (box_convert(part, "cxcywh", "xyxy") for part in (boxes, targets))
    # Correct "no box" predictions have areas near 1e-9, below the default epsilon.
    overlap = generalized_box_iou_loss(*corners, eps=1e-18)
    return compute_masked_mean(distance, is_counted), compute_masked_mean(overlap, is_counted)


def compute_token_loss(
    logits: Tensor, labels: Tensor, teacher: Tensor | None, alpha: float, smoothing: float
) -> Tensor:
    """Return the loss of logits (B, L, 2) against labels (B, L) and any momentum logits."""
    loss = F.cross_entropy(logits.mT, labels, reduction="none", label_smoothing=smoothing)
    if teacher is not None:
        distilled = F.cross_entropy(logits.mT, teacher.softmax(dim=-1).mT, reduction="none")
        loss = (1 - alpha) * loss + alpha * distilled
    return compute_masked_mean(loss, labels != IGNORED)


def compute_masked_mean(values: Tensor, is_counted: Tensor) -> Tensor:
    return (values * is_counted).sum() / is_counted.sum().clamp(min=1)
