"""Cache the backbones' passes, which take nearly all of a fit's time."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sgs.base.files import write_atomically

VERSION = 5
"""Increment this when the code behind a cached function changes."""


class TensorCache:
    """A directory with one file for each input. `settings` identify the function and its model."""

    def __init__(self, directory: Path, *settings: object) -> None:
        self._directory, self._prefix = directory, repr((VERSION, settings)).encode()

    def get_or_compute(
        self, inputs: Sequence[bytes], compute_rows: Callable[[list[int]], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return float32 CPU tensors with one row for each of `inputs`, rounded to float16.

        `compute_rows` receives the indices of the inputs that are not cached, and returns theirs.
        """
        paths = list(map(self._get_path, inputs))
        if missing := [index for index, path in enumerate(paths) if not path.exists()]:
            outputs = [output.cpu().half() for output in compute_rows(missing)]
            for row, index in enumerate(missing):
                tensors = {str(i): output[row].contiguous() for i, output in enumerate(outputs)}
                with write_atomically(paths[index]) as temporary:
                    save_file(tensors, temporary)
        rows = list(map(load_file, paths))
        return [torch.stack([row[name] for row in rows]).float() for name in sorted(rows[0])]

    def _get_path(self, data: bytes) -> Path:
        key = hashlib.sha256(self._prefix + data).hexdigest()[:32]
        return self._directory / key[:2] / f"{key}.safetensors"
