"""Fit the mask head on outlined photos and their variants."""

import zlib
from collections.abc import Sequence
from itertools import batched
from math import isqrt

import torch
from torch import Tensor
from torch.nn import functional as F

from sgs.base.progress import track_progress
from sgs.data.coco import AnnotatedImage
from sgs.runtime.kernels import has_bfloat16
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.images import scale_pixels
from sgs.scoring.head.mask_head import MASK_SIZE, MaskHead
from sgs.scoring.head.pixel_features import PixelFeatures
from sgs.training.head.common import iterate_batches
from sgs.training.head.mask_examples import render_examples

EPOCH_COUNT = 5
BATCH_SIZE = 16
DROPOUT = 0.15
COMPONENT_COUNT = 256
"""Tokens are fitted in this many principal components: a third of the memory, and no worse."""
COMPONENT_IMAGE_COUNT = 192


def is_held_out(photo: AnnotatedImage) -> bool:
    """Keep one photo in eight from the mask head, so that its masks can be measured."""
    return zlib.crc32(photo.path.name.encode()) % 8 == 0


def fit_mask_head(
    backbone: Backbone, pixels: PixelFeatures, photos: Sequence[AnnotatedImage], seed: int
) -> dict[str, Tensor]:
    """Return the weights of a mask head. People without an outline are left out of the loss."""
    images, targets = render_examples(photos, backbone.dimensions.image_size, seed)
    torch.manual_seed(seed)
    centre, basis = _fit_components(
        backbone, images[torch.randperm(len(images))[:COMPONENT_IMAGE_COUNT]]
    )
    shape = _encode_patches(backbone, images[:1]).shape[1:3]
    tokens = torch.empty(len(images), *shape, basis.shape[-1], dtype=torch.bfloat16)
    for rows in iterate_batches(range(len(images)), "Encoding outlined photos", BATCH_SIZE):
        tokens[rows] = ((_encode_patches(backbone, images[rows]) - centre) @ basis).to(tokens)

    head = MaskHead(basis.shape[-1])
    head.upsampler.pixels = pixels
    state = _train_head(head, backbone, tokens, images, targets).state_dict()
    state["project"] = basis @ state["project"]
    state["norm.running_mean"] += (centre @ state["project"]).sum((0, 1))
    return state


def _encode_patches(backbone: Backbone, images: Tensor) -> Tensor:
    return backbone.encode_images(scale_pixels(images.to(backbone.runtime.device))).patches


def _fit_components(backbone: Backbone, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return each layer's mean token (layers, 1, W) and components (layers, W, COMPONENT_COUNT)."""
    tokens = torch.cat([_encode_patches(backbone, part) for part in images.split(BATCH_SIZE)])
    by_layer = tokens.transpose(0, 1).flatten(1, 2)
    variances, basis = torch.linalg.eigh(torch.stack([layer.T.cov() for layer in by_layer]))
    scale = variances[:, None, -COMPONENT_COUNT:].mean(-1, keepdim=True).rsqrt()
    return by_layer.mean(1, keepdim=True), basis[..., -COMPONENT_COUNT:] * scale


def _train_head(
    head: MaskHead, backbone: Backbone, tokens: Tensor, images: Tensor, targets: Tensor
) -> MaskHead:
    device = backbone.runtime.device
    reduced = device.type == "cuda" or (device.type == "cpu" and has_bfloat16())
    head.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    order = torch.cat([torch.randperm(len(images)) for _ in range(EPOCH_COUNT)])
    steps = list(map(list, batched(order.tolist(), BATCH_SIZE)))
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, len(steps), pct_start=0.15)
    for rows in track_progress("Fitting the mask head", steps, unit="steps"):
        grid = tokens[rows].unflatten(2, (isqrt(tokens.shape[2]), -1))
        batch = [part.to(device) for part in (grid, images[rows], targets[rows])]
        # Mirroring the token grid is not quite mirroring the photo, but it costs no backbone pass.
        if torch.rand(()) < 0.5:
            batch = [part.flip(-2) for part in batch]
        channels, patches = (
            F.dropout(torch.ones_like(part), DROPOUT)
            for part in (batch[0][:, :, :1, :1], batch[0][:, :1, :, :, :1])
        )
        grid = (batch[0] * channels * patches).flatten(2, 3)
        with torch.autocast(device.type, torch.bfloat16, enabled=reduced):
            logits = head(grid if reduced else grid.float(), scale_pixels(batch[1]))
        optimizer.zero_grad()
        torch.autograd.backward(_compute_loss(logits.float(), batch[2] / 255))
        optimizer.step()
        schedule.step()
    return head


def _compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    people, known = targets[..., 0], 1 - targets[..., 1]
    predicted = logits.sigmoid() * known
    overlap = (predicted * people).sum((1, 2))
    union = (predicted + people).sum((1, 2)) - overlap
    smoothing = 0.002 * MASK_SIZE**2
    iou = (overlap + smoothing) / (union + smoothing)
    return F.binary_cross_entropy_with_logits(logits, people, known) + 0.8 * (1 - iou.mean())
