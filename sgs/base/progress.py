"""A progress bar with the rate and the remaining time."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress_bar(
    title: str, total: int, show: bool = True, unit: str = "samples"
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that advances it by a count.

    If stderr is not a terminal, print a line every LOG_INTERVAL_SECONDS instead.
    """
    console = Console(stderr=True, quiet=not show)
    columns = (title, BarColumn(), MofNCompleteColumn(), "{task.description}")
    start_time = log_time = time.monotonic()
    completed_count = 0

    def advance_progress(count: int) -> None:
        nonlocal completed_count, log_time
        completed_count += count
        now = time.monotonic()
        rate = max(completed_count, 1) / max(now - start_time, 1e-6)
        remaining_time = timedelta(seconds=round((total - completed_count) / rate))
        status = f"{rate:,.1f} {unit}/s, {remaining_time} left"
        bar.update(task, completed=completed_count, description=status)
        if not console.is_terminal and (
            now - log_time > LOG_INTERVAL_SECONDS or completed_count == total
        ):
            console.print(f"{title} {completed_count}/{total} {status}", highlight=False)
            log_time = now

    is_live = show and console.is_terminal
    with Progress(*columns, console=console, disable=not is_live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)
        yield advance_progress


def track_progress[T](title: str, values: Collection[T], unit: str = "samples") -> Iterator[T]:
    """Yield each of `values` and show the progress. Empty `values` show no progress bar."""
    with show_progress_bar(title, len(values), show=len(values) > 0, unit=unit) as advance_progress:
        for value in values:
            yield value
            advance_progress(1)
