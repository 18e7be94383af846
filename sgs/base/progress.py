"""A progress bar with the rate and the time left."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

LOG_INTERVAL_SECONDS = 30

T = TypeVar("T")


@contextmanager
def show_progress_bar(
    title: str, total: int, show: bool = True, unit: str = "samples"
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of samples just done. Without a TTY, print lines."""
    console = Console(stderr=True, quiet=not show)
    columns = (title, BarColumn(), MofNCompleteColumn(), "{task.description}")
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        now = time.monotonic()
        rate = max(done, 1) / max(now - started, 1e-6)
        left = timedelta(seconds=round((total - done) / rate))
        status = f"{rate:,.1f} {unit}/s, {left} left"
        bar.update(task, completed=done, description=status)
        if not console.is_terminal and (now - logged > LOG_INTERVAL_SECONDS or done == total):
            console.print(f"{title} {done}/{total} {status}", highlight=False)
            logged = now

    live = show and console.is_terminal
    with Progress(*columns, console=console, disable=not live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)
        yield advance


def track_progress[T](title: str, values: Collection[T], unit: str = "samples") -> Iterator[T]:
    """Yield each value behind a progress bar. With no values, there is no bar."""
    with show_progress_bar(title, len(values), show=len(values) > 0, unit=unit) as advance:
        for value in values:
            yield value
            advance(1)
