"""Allocator settings for loops that repeatedly allocate large arrays."""

import ctypes
import os
import platform
from pathlib import Path


def disable_malloc_trimming() -> None:
    """Stop glibc from returning freed arrays to the system and faulting them back in.

    The page faults took up to a sixth of the test loop's time. See `mallopt(3)` for the numbers.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def enable_huge_pages() -> None:
    """Make torch align tensors to pages, and back large ones with huge pages.

    Loading weights then takes far fewer page faults, and the heap fragments less. torch reads the
    variable once, at its first allocation.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
