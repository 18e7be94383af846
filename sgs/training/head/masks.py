"""Fit the mask decoder on views of outlined photos."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sgs.data.coco import AnnotatedImage
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.dinov2 import GRID_SIZE, PatchEncoder
from sgs.scoring.head.images import scale_pixels, stack_images
from sgs.scoring.head.mask_decoder import LOGIT_SIZE, MaskDecoder, downscale_images
from sgs.training.head.batches import iterate_batches, render_batches
from sgs.training.head.views import View

EPOCH_COUNT = 5
BATCH_SIZE = 16


class MaskExamples(NamedTuple):
    """`MaskDecoder`'s inputs, and the targets (N, 3, 48, 48) of `render_view`, in float16."""

    tokens: Tensor
    images: Tensor
    targets: Tensor


def is_held_out(photo: AnnotatedImage) -> bool:
    """Exclude one photo in eight from the decoder's fit, so that its masks can be measured."""
    return zlib.crc32(photo.path.name.encode()) % 8 == 0


def encode_examples(
    encoder: PatchEncoder, runtime: Runtime, views: Sequence[View], image_size: int, seed: int
) -> MaskExamples:
    batches = []
    for images, targets in render_batches(views, seed, "Outlined photos", runtime.batch_size):
        scaled = scale_pixels(stack_images(images, image_size).to(runtime.device))
        resized = [target.resize((LOGIT_SIZE,) * 2, Image.Resampling.BOX) for target in targets]
        bands = torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2) / 255
        parts = encoder.encode_images(scaled), downscale_images(scaled), bands
        batches.append([part.cpu().half() for part in parts])
    return MaskExamples(*map(torch.cat, zip(*batches, strict=True)))


def fit_mask_decoder(examples: MaskExamples, device: torch.device, seed: int) -> MaskDecoder:
    torch.manual_seed(seed)
    decoder = MaskDecoder(examples.tokens.shape[-1]).to(device)
    order = torch.cat([torch.randperm(len(examples.tokens)) for _ in range(EPOCH_COUNT)])
    optimizer = torch.optim.AdamW(decoder.parameters(), weight_decay=0.1, fused=True)
    step_count = len(order.split(BATCH_SIZE))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, step_count, pct_start=0.15)
    for rows in iterate_batches(order.tolist(), "Fitting the mask decoder", BATCH_SIZE):
        tokens, images, targets = (part[rows].to(device) for part in examples)
        # Mirroring the token grid approximates mirroring the photo, without a backbone pass.
        if torch.rand(()) < 0.5:
            tokens = tokens.unflatten(2, (GRID_SIZE, GRID_SIZE)).flip(3).flatten(2, 3)
            images, targets = images.flip(-1), targets.flip(-1)
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = _compute_loss(decoder(tokens.float(), images.float()), targets.float())
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    return decoder.cpu().eval().requires_grad_(False)


def _compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus soft IoU, without the pixels of people who have no outline."""
    expected = targets[:, :2]
    known = torch.stack([1 - targets[:, 2], torch.ones_like(targets[:, 2])], dim=1)
    predicted = logits.sigmoid() * known
    overlap = (predicted * expected).mean((2, 3))
    union = (predicted + expected).mean((2, 3)) - overlap
    iou = (overlap + 0.002) / (union + 0.002)
    return F.binary_cross_entropy_with_logits(logits, expected, known) + 0.8 * (1 - iou.mean())
