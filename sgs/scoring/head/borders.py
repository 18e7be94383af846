"""Detect blank images and uniform borders, for a whole batch on its device."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

TOLERANCE = 12
"""Pixel values (0 to 255) within this distance count as one colour; JPEG noise stays below it."""
MIN_EDGE_CONTRAST = 0.3
"""The fraction of the first line of content that must differ from the border. A plain sky or
studio background ends gradually, and is kept."""
EDGE_MARGIN = 2
"""Lines beside a border that resizing and compression have mixed with it."""
MIN_CONTENT_SHARE = 0.2


class ContentBoxes(NamedTuple):
    """The indices (K,) of the images with a border, and affine maps (K, 2, 3) to their content."""

    rows: Tensor
    transforms: Tensor

    @classmethod
    def detect(cls, pixels: Tensor) -> Self:
        """Find the content of uint8 pixels (B, S, S, 3)."""
        extents = torch.stack([_find_extent(pixels.transpose(1, 2)), _find_extent(pixels)], dim=1)
        start, end = extents.unbind(-1)
        rows = (end - start < 1).any(1).nonzero()[:, 0]
        transforms = torch.cat([(end - start).diag_embed(), (start + end - 1)[..., None]], dim=2)
        return cls(rows, transforms[rows])

    def crop_images(self, images: Tensor, mode: str = "bicubic") -> Tensor:
        """Resample the content of images (B, 3, S, S) in [-1, 1] to their full size."""
        return self._resample(images, self.transforms, mode, "border").clamp(-1, 1)

    def crop_masks(self, masks: Tensor) -> Tensor:
        return self._resample_masks(masks, self.transforms)

    def restore_masks(self, masks: Tensor) -> Tensor:
        """Map masks (B, H, W) of the content back to the whole image."""
        scale, shift = self.transforms.diagonal(dim1=1, dim2=2), self.transforms[..., 2]
        inverse = torch.cat([(1 / scale).diag_embed(), (-shift / scale)[..., None]], dim=2)
        return self._resample_masks(masks, inverse)

    def _resample_masks(self, masks: Tensor, transforms: Tensor) -> Tensor:
        return self._resample(masks[:, None].float(), transforms, "bilinear", "zeros")[:, 0] > 0.5

    def _resample(self, maps: Tensor, transforms: Tensor, mode: str, padding: str) -> Tensor:
        if not len(self.rows):
            return maps
        selected = maps[self.rows]
        grid = F.affine_grid(transforms, list(selected.shape), align_corners=False)
        resampled = F.grid_sample(selected, grid, mode, padding, align_corners=False)
        return maps.index_put((self.rows,), resampled)


def detect_blank_images(images: Tensor) -> Tensor:
    """Return which images (B, 3, S, S) in [-1, 1] have one colour, apart from fine noise."""
    low, high = F.avg_pool2d(images, 4).flatten(2).aminmax(dim=2)
    return (high - low <= TOLERANCE / 127.5).all(1)


def _find_extent(pixels: Tensor) -> Tensor:
    """Return the start and end (B, 2) of the content along dimension 1, from 0 to 1."""
    # Every fourth pixel of a line is enough to test it.
    lines = pixels[:, :, ::4].to(torch.int16)
    before, after = (_count_border_lines(part) / lines.shape[1] for part in (lines, lines.flip(1)))
    is_valid = before + after <= 1 - MIN_CONTENT_SHARE
    return torch.stack([before * is_valid, 1 - after * is_valid], dim=1)


def _count_border_lines(lines: Tensor) -> Tensor:
    """Return how many of the first lines (B, L, P, 3) belong to a border."""
    colour = lines[:, :1].median(dim=2, keepdim=True).values
    contrast = ((lines - colour).abs().amax(3) > TOLERANCE).float().mean(2)
    # The tolerated outliers are ringing where a line passes a border of the other dimension.
    uniform_count = (contrast < 0.05).cumprod(1).sum(1)
    content_start = (uniform_count + EDGE_MARGIN).clamp(max=lines.shape[1] - 1)
    is_sharp = contrast.gather(1, content_start[:, None])[:, 0] >= MIN_EDGE_CONTRAST
    return content_start * (is_sharp & (uniform_count >= EDGE_MARGIN))
