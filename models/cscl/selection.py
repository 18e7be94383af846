"""Select the most and the least consistent rows of a sequence."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

PADDING_SIMILARITIES = (-1.0, 2.0)  # For the near and the far selection.
EXCLUDED_SIMILARITY = 3.0  # Ranks after padding, in either direction.


class Padding(NamedTuple):
    """Masks (B, L) over a batch of sequences."""

    is_real: Tensor
    is_attended: Tensor  # As `is_real`, but an empty caption has one position to attend to.
    is_selectable: Tensor


def compute_similarity(first: Tensor, second: Tensor) -> Tensor:
    """Return the cosines of (B, L, C) and (B, S, C), mapped to [0, 1]: float32 (B, L, S)."""
    cosines = F.normalize(first.float(), dim=-1) @ F.normalize(second.float(), dim=-1).mT
    return ((1 + cosines) / 2).clamp(0, 1)


def select_rows(
    similarity: Tensor, count: int, padding: Padding | None, *, is_square: bool
) -> tuple[Tensor, Tensor]:
    """Return the indices (B, L, count) of each row's largest and of its smallest similarities.

    If `is_square`, rows and columns are one sequence, and a row is not its own near neighbor.
    """
    near = far = similarity
    if padding is not None:
        is_real = padding.is_real[:, None]
        is_real = is_real & is_real.mT if is_square else is_real
        near, far = (similarity.where(is_real, value) for value in PADDING_SIMILARITIES)
    if is_square:
        near = near - torch.eye(near.shape[-1], device=near.device)
    if padding is not None:
        # Padded positions tie, and the reference vectors have the CPU kernel's tie order.
        near = near.where(padding.is_selectable[:, None], -EXCLUDED_SIMILARITY).cpu()
        far = far.where(padding.is_selectable[:, None], EXCLUDED_SIMILARITY).cpu()
    return (
        near.topk(count).indices.to(similarity.device),
        far.topk(count, largest=False).indices.to(similarity.device),
    )
