"""Decode each image once, ahead of the test loop, into the inputs of every stage."""

import operator
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from sgs.base.cpus import count_available_cpus
from sgs.data.decoding import DecodedImages, decode_images
from sgs.data.masks import PackedMask
from sgs.data.pixels import ImageTransform
from sgs.evaluation.inference.items import Item
from sgs.runtime.device import set_thread_device
from sgs.runtime.transfers import copy_to_device
from sgs.runtime.workers import start_workers

MAX_WORKERS = 12
MIN_PROCESS_ROWS = 2048
"""With fewer rows, starting processes costs more than the 0.5 ms per image spent under the GIL."""


@dataclass(frozen=True)
class Batch:
    """Items and their distinct images."""

    items: Sequence[Item]
    decoded: DecodedImages
    pixels: Mapping[str, Tensor]  # By stage name. They replace `decoded.pixels`.
    subjects: Sequence[PackedMask | None] = ()  # One per item, from the stage's `masks`.

    @property
    def indices(self) -> list[int]:
        return [self.decoded.indices[item.image_key] for item in self.items]

    @property
    def images(self) -> list[Image]:
        return [self.decoded.images[index] for index in self.indices]

    def get_pixels(self, name: str, device: torch.device) -> tuple[Tensor, list[int]]:
        """Return the items' distinct images (U, S, S, 3), and each item's index into them."""
        used_indices, image_index = np.unique(self.indices, return_inverse=True)
        pixels = copy_to_device(self.pixels[name], device)
        if len(used_indices) != len(pixels):
            pixels = pixels[used_indices.tolist()]
        return pixels, image_index.tolist()


@contextmanager
def decode_batches(
    batches: Sequence[Sequence[Item]],
    transforms: Mapping[str, ImageTransform],
    device: torch.device,
    *,
    keep_images: bool = False,
    workers: int | None = None,
) -> Iterator[Iterator[Batch]]:
    """Yield an iterator over the decoded `batches`, which prefetches up to `workers` batches.

    Decoding starts on entry, so it overlaps with loading the models.
    """
    if workers is None:
        # On a CPU, decoding is 2% of the work; saturating a GPU takes many workers.
        idle_cpu_count = max(count_available_cpus() - 2, 1) if device.type != "cpu" else 1
        workers = min(idle_cpu_count, MAX_WORKERS)
    use_processes = _should_use_processes(batches, workers, keep_images)
    with start_workers(workers) if use_processes else nullcontext(operator.call) as run_task:

        def decode_batch(items: Sequence[Item]) -> Batch:
            records = {item.image_key: item.record for item in items}
            decoded = run_task(partial(decode_images, records, transforms, keep_images))
            pixels = {name: torch.from_numpy(array) for name, array in decoded.pixels.items()}
            if device.type == "cuda":
                pixels = {name: tensor.pin_memory() for name, tensor in pixels.items()}
            return Batch(items, replace(decoded, pixels={}), pixels)

        if not workers:
            yield map(decode_batch, batches)
            return
        with ThreadPoolExecutor(workers, initializer=partial(set_thread_device, device)) as pool:
            queue = deque(pool.submit(decode_batch, batch) for batch in batches[:workers])

            def generate_batches() -> Iterator[Batch]:
                for index in range(workers, workers + len(batches)):
                    if index < len(batches):
                        queue.append(pool.submit(decode_batch, batches[index]))
                    yield queue.popleft().result()

            yield generate_batches()


def _should_use_processes(
    batches: Sequence[Sequence[Item]], workers: int, keep_images: bool
) -> bool:
    if workers < 2 or keep_images or os.name != "posix":
        return False
    sources = [item.record.source for batch in batches for item in batch]
    return len(sources) >= MIN_PROCESS_ROWS and all(isinstance(source, str) for source in sources)
