"""Built-in files, hashes, locks and atomic writes."""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from io import BytesIO, FileIO, TextIOWrapper
from itertools import batched, chain
from pathlib import Path

from filelock import FileLock, Timeout

from sgs.base.cpus import count_available_cpus
from sgs.base.errors import InputError

FILES_PER_TASK = 128  # Submitting one small file to a thread costs more than hashing it.
SMALL_FILE_BYTES, MIN_CACHED_BYTES = 1 << 17, 1 << 25
CHUNK_BYTES = 1 << 24  # Large, since a thread waits for the GIL after each chunk.
TIMESTAMP_RESOLUTION = 2  # Seconds. A file this recent can change again under one ctime.


def get_built_in_directory(directory: str) -> Path:
    """Return the installed `configs` or `checkpoints` directory."""
    return Path(str(files(f"sgs.{directory}")))


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of a file's content. That of a large file is cached between runs."""
    return hash_and_peek_file(path)[0]


def hash_and_peek_file(path: str | Path) -> tuple[str, bytes]:
    """Return the result of `hash_file`, and the file's first bytes."""
    with FileIO(path) as file:
        start = file.read(SMALL_FILE_BYTES)
        if not (more := file.read(SMALL_FILE_BYTES)):
            return hashlib.sha256(start).hexdigest(), start
        return _hash_large_file(file, start + more), start


def _hash_large_file(file: FileIO, start: bytes) -> str:
    """`start` has been read from `file`."""
    status = os.fstat(file.fileno())
    # Any write changes ctime, which a program cannot set. On Windows it is the creation time.
    is_cacheable = os.name == "posix" and time.time() - status.st_ctime > TIMESTAMP_RESOLUTION
    entry = _get_cache_entry(file.name, status) if status.st_size >= MIN_CACHED_BYTES else None
    with suppress(OSError, ValueError):
        if entry and re.fullmatch("[0-9a-f]{64}", cached := entry.read_text()):
            return cached
    digest = hashlib.sha256(start)
    while chunk := file.read(CHUNK_BYTES):
        digest.update(chunk)
    if entry and is_cacheable and entry == _get_cache_entry(file.name, os.fstat(file.fileno())):
        with suppress(OSError):
            write_text(entry, digest.hexdigest())
    return digest.hexdigest()


def _get_cache_entry(path: str | Path, status: os.stat_result) -> Path:
    times = status.st_mtime_ns, status.st_ctime_ns
    identity = os.path.realpath(path), status.st_dev, status.st_ino, status.st_size, times
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return root / "hammer-sgs/sha256" / hashlib.sha256(ascii(identity).encode()).hexdigest()


def map_files[S, T](function: Callable[[S], T], sources: Sequence[S]) -> list[T]:
    """Apply an I/O-bound `function` to many files, in threads."""
    with ThreadPoolExecutor(min(count_available_cpus(), 4)) as pool:
        parts = pool.map(lambda part: list(map(function, part)), batched(sources, FILES_PER_TASK))
        return list(chain.from_iterable(parts))


@contextmanager
def acquire_write_lock(lock: Path, pattern: str) -> Iterator[None]:
    """Hold `lock`, or refuse at once, to write the files beside it that match `pattern`."""
    directory = lock.parent
    directory.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {directory}. Wait for it, or choose another --log_num."
        ) from None
    with held:
        for partial in directory.glob(f".????????.{pattern}"):
            partial.unlink()  # Left by a run that was killed in `write_atomically`.
        yield


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(content: bytes, path: Path) -> str:
    """Decode the content of `path` as UTF-8, with universal newlines."""
    try:
        return TextIOWrapper(BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
