"""One model's raw outputs, row by row.

Each process appends to a JSON Lines file of its own, so that runs need no locks and a kill or a
full disk can truncate only the last line, which reading skips.
"""

import hashlib
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from sgs.base.errors import InputError

VERSION = 1

Row = dict[str, Any]


def hash_values(*parts: Any) -> str:
    return hashlib.sha256(orjson.dumps(parts, default=str)).hexdigest()[:32]


class Store[T]:
    """Outputs by key, each built by `parse` from a stored row.

    With no `directory`, the outputs stay in memory. With `recompute`, no stored row is read, and
    the added rows replace the stored ones for later readers.
    """

    def __init__(
        self,
        parse: Callable[[Row], T],
        directory: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        cpu_directory: Path | None = None,
        recompute: bool = False,
    ) -> None:
        """`cpu_directory` is a second directory, of which only rows computed on a CPU are read."""
        self.parse, self.directory, self.settings = parse, directory, settings
        self.cpu_directory, self.recompute = cpu_directory, recompute
        self.outputs: dict[str, T] = {}
        self.runtimes: set[str] = set()
        self._files: dict[str, Path] = {}

    def read_outputs(self, keys: Collection[str]) -> None:
        """Load the stored rows that have one of `keys`.

        Of several copies of a row, the last recomputed one is loaded, or else the oldest.
        """
        if self.recompute:
            return
        files = _read_headers(self.directory) + [
            (path, header)
            for path, header in _read_headers(self.cpu_directory)
            if all(runtime.startswith("cpu") for runtime in header["runtime"].split("; "))
        ]
        files.sort(key=lambda file: file[0].name)  # A name starts with the creation time.
        recomputed = [file for file in files if file[1].get("recomputed")]
        original = [file for file in files if not file[1].get("recomputed")]
        for path, header in (*reversed(recomputed), *original):
            with path.open("rb") as file:
                for row in filter(None, map(_parse_line, islice(file, 1, None))):
                    if (key := row.pop("key")) in keys and key not in self.outputs:
                        self.outputs[key] = self.parse(row)
                        self.runtimes.add(header["runtime"])

    def add_outputs(self, outputs: Mapping[str, T], runtime: str) -> None:
        """Store dataclass instances, except under keys that are present."""
        outputs = {key: output for key, output in outputs.items() if key not in self.outputs}
        if not outputs:
            return
        if self.directory is not None:
            options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
            rows = ({"key": key, **vars(output)} for key, output in outputs.items())
            data = b"".join(orjson.dumps(row, _convert_to_list, options) for row in rows)
            self._append_rows(self.directory, data, runtime)
        self.outputs.update(outputs)
        self.runtimes.add(runtime)

    def _append_rows(self, directory: Path, data: bytes, runtime: str) -> None:
        if runtime not in self._files:
            header = {"version": VERSION, "runtime": runtime, "settings": self.settings}
            header |= {"recomputed": True} if self.recompute else {}
            data = orjson.dumps(header, default=str) + b"\n" + data
            self._files[runtime] = directory / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with self._files[runtime].open("ab") as file:
                file.write(data)
        except OSError as error:
            del self._files[runtime]
            raise InputError(
                f"Cannot store outputs in {directory}: {error.strerror}. The rows so far are kept, "
                "and the same command resumes from them."
            ) from error


def _read_headers(directory: Path | None) -> list[tuple[Path, Row]]:
    """Return each store file in `directory` with its header. Skip files with a truncated header."""
    files = []
    for path in directory.glob("*.jsonl") if directory else ():
        with path.open("rb") as file:
            if (header := _parse_line(file.readline())) is None:
                continue
        if header.get("version") != VERSION:
            raise InputError(f"{path} was written by a newer release: upgrade to read it.")
        files.append((path, header))
    return files


def _convert_to_list(value: Any) -> Any:
    """Convert the arrays that orjson does not take: strided ones, and tensors."""
    return value.tolist()


def _parse_line(line: bytes) -> Row | None:
    try:
        row: Row = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return row if line.endswith(b"\n") else None
