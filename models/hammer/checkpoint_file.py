"""Recognize failed checkpoint downloads, without importing torch."""

import zipfile
from pathlib import Path


class CheckpointError(ValueError):
    """The file is not a complete checkpoint of the expected model; the message says what it is."""


def check_checkpoint_file(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(512).lstrip().lower()
    if not start:
        raise CheckpointError(f"{path} is empty. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
    if start.startswith((b"<", b"\xef\xbb\xbf<")) and b"\0" not in start:
        raise CheckpointError(
            f"{path} is an HTML page, not a checkpoint. Download the file with a browser."
        )
    if start.startswith(b"pk") and not zipfile.is_zipfile(path):
        raise CheckpointError(
            f"{path} is an incomplete download, truncated after {path.stat().st_size:,} bytes. "
            "Download it again."
        )
