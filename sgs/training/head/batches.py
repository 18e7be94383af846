"""Render views in batches, behind a progress bar."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

from PIL.Image import Image

from sgs.base.cpus import count_available_cpus
from sgs.base.progress import track_progress
from sgs.training.head.views import View, render_view

MAX_THREAD_COUNT = 16


def iterate_batches[T](items: Sequence[T], title: str, size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items behind a progress bar."""
    return track_progress(title, list(map(list, batched(items, size))), unit="batches")


def render_batches(
    views: Sequence[View], seed: int, title: str, size: int
) -> Iterator[tuple[Sequence[Image], Sequence[Image]]]:
    """Yield the images and the targets of `render_view` for up to `size` views at a time."""
    # Pillow and SciPy release the GIL, and one thread cannot keep a GPU supplied with images.
    with ThreadPoolExecutor(min(count_available_cpus(), MAX_THREAD_COUNT)) as pool:
        for batch in iterate_batches(views, title, size):
            images, targets = zip(*pool.map(partial(render_view, seed=seed), batch), strict=True)
            yield images, targets
