"""Helpers that every fitting stage uses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgs.base.cpus import count_available_cpus
from sgs.base.progress import track_progress
from sgs.data.images import decode_image
from sgs.data.pixels import resize_image
from sgs.data.swaps.compositing import DEGRADATIONS
from sgs.scoring.head.regions import RegionEncoder, Regions

MAX_THREAD_COUNT = 16


def load_image(path: Path) -> Image.Image:
    # Outlines are drawn on the pixels as stored.
    return decode_image(path, applies_orientation=False).image


def degrade_image(
    image: Image.Image, rng: np.random.Generator, probability: float = 0.3
) -> Image.Image:
    """Degrade images of every class with one probability, so that degradation is no evidence."""
    if rng.random() >= probability:
        return image
    return list(DEGRADATIONS.values())[rng.integers(len(DEGRADATIONS))](image, rng.random())


def iterate_batches[T](items: Sequence[T], title: str, size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items behind a progress bar."""
    batches = [list(batch) for batch in batched(items, size)]
    return track_progress(title, batches, unit="batches")


def map_in_threads[S, T](function: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """Pillow and SciPy release the GIL, and one thread cannot keep a GPU supplied with images."""
    with ThreadPoolExecutor(min(count_available_cpus(), MAX_THREAD_COUNT)) as pool:
        return list(pool.map(function, items))


def encode_images[T](
    encoder: RegionEncoder, render: Callable[[T], Image.Image], items: Sequence[T], title: str
) -> tuple[Regions, Tensor]:
    """Return the regions and the predicted masks (N, 112, 112) of rendered images, on the CPU."""
    backbone, outputs = encoder.backbone, []
    size = backbone.dimensions.image_size
    for batch in iterate_batches(items, title, backbone.runtime.batch_size):
        pixels = map_in_threads(lambda item: resize_image(render(item), size), batch)
        encoded = encoder(torch.from_numpy(np.stack(pixels)))
        outputs.append([part.cpu() for part in (*encoded.regions, encoded.masks)])
    *parts, masks = (torch.cat(part) for part in zip(*outputs, strict=True))
    return Regions(*parts), masks
