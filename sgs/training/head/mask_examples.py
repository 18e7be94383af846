"""What the mask head learns from: outlined photos, their crops, close-ups and scene swaps."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from sgs.data.coco import AnnotatedImage
from sgs.data.masks import Mask
from sgs.data.pixels import resize_image
from sgs.data.swaps.compositing import Box, paste_subject
from sgs.scoring.head.mask_head import MASK_SIZE
from sgs.training.head.common import degrade_image, load_image, map_in_threads

SUBJECT_AREA = 0.03
CROPPED_AREA = 0.006
"""People who fill this share of a photo become a subject in a crop of it."""


def render_examples(
    photos: Sequence[AnnotatedImage], size: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Return pixels (N, S, S, 3) and targets (N, 112, 112, 2): people, then unknown pixels."""
    scenes = [photo for photo in photos if not photo.outlines and not photo.unsegmented_boxes]

    def render(index: int) -> list[tuple[NDArray[np.uint8], NDArray[np.uint8]]]:
        variants = _render_variants(photos[index], scenes, np.random.default_rng([seed, index]))
        return [(resize_image(image, size), _resize_target(target)) for image, target in variants]

    examples = chain.from_iterable(map_in_threads(render, range(len(photos))))
    images, targets = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
    return images, targets


def _resize_target(target: Image.Image) -> NDArray[np.uint8]:
    bands = [band.resize((MASK_SIZE,) * 2, Image.Resampling.BOX) for band in target.split()]
    return np.stack([np.asarray(band) for band in bands], -1)


def _render_variants(
    photo: AnnotatedImage, scenes: Sequence[AnnotatedImage], rng: np.random.Generator
) -> Iterator[tuple[Image.Image, Image.Image]]:
    image = load_image(photo.path)
    people = photo.draw_people_mask(image.size)
    target = _stack_target(people, photo.draw_unknown_mask(image.size))
    yield image, target
    if people.mean() <= CROPPED_AREA:
        return
    box = _sample_crop(people, rng)
    yield ImageOps.mirror(degrade_image(image.crop(box), rng)), ImageOps.mirror(target.crop(box))
    if people.mean() <= SUBJECT_AREA:
        return
    # News favours head-and-shoulders portraits, which COCO lacks.
    box = _sample_close_up(target, rng)
    yield degrade_image(image.crop(box), rng), target.crop(box)
    if scenes and rng.random() < 0.5:
        swap, _ = paste_subject(
            image, people, load_image(scenes[int(rng.integers(len(scenes)))].path)
        )
        alone = _stack_target(people, np.zeros_like(people))
        yield ImageOps.mirror(degrade_image(swap, rng)), ImageOps.mirror(alone)


def _stack_target(people: Mask, unknown: Mask) -> Image.Image:
    return Image.fromarray(np.stack([people, unknown], -1).astype(np.uint8) * 255)


def _sample_crop(people: Mask, rng: np.random.Generator) -> Box:
    """Return a box around some pixel of a person, closer where the people are small."""
    frame = np.array(people.shape[::-1])
    expected = np.exp(rng.uniform(np.log(0.05), np.log(0.35)))
    zoom = np.clip(np.sqrt(people.mean() / expected), 0.3, 1) * rng.uniform(0.7, 0.95)
    size = np.clip(frame * zoom * np.exp(rng.uniform(-0.25, 0.25) * np.array([1, -1])), 1, frame)
    point = rng.choice(np.argwhere(people))[::-1]
    corner = np.clip(point - size * rng.uniform(0.2, 0.8, 2), 0, frame - size)
    left, top, right, bottom = map(int, (*corner, *(corner + size)))
    return left, top, right, bottom


def _sample_close_up(target: Image.Image, rng: np.random.Generator) -> Box:
    left, top, right, bottom = target.getchannel(0).getbbox() or (0, 0, *target.size)
    height = max(64, (bottom - top) * rng.uniform(0.5, 1.3))
    width = height * rng.uniform(0.8, 1.6)
    x = max(0, (left + right - width) / 2 + rng.uniform(-0.15, 0.15) * width)
    y = max(0, top - 0.1 * height)
    return int(x), int(y), int(min(target.width, x + width)), int(min(target.height, y + height))
