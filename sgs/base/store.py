"""One model's raw outputs, row by row.

Each process appends to a JSON Lines file of its own, so that runs need no locks and a kill or a
full disk can tear only a last line, which reading skips.
"""

import hashlib
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import orjson

from sgs.base.errors import InputError

VERSION = 1

Row = dict[str, Any]


def hash_values(*parts: Any) -> str:
    return hashlib.sha256(orjson.dumps(parts, default=str)).hexdigest()[:32]


class Store[T]:
    """Outputs by key, each built by `parse` from a stored row. With no `directory`, in memory."""

    def __init__(
        self,
        parse: Callable[[Row], T],
        directory: Path | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.parse, self.directory, self.settings = parse, directory, settings
        self.outputs: dict[str, T] = {}
        self.runtimes: set[str] = set()
        self._files: dict[str, Path] = {}

    def read_outputs(self, keys: Collection[str]) -> None:
        """Load the stored rows that have one of `keys`. The oldest copy of a row wins."""
        for path in sorted(self.directory.glob("*.jsonl")) if self.directory else ():
            with path.open("rb") as file:
                if (header := _parse_line(file.readline())) is None:
                    continue
                if header.get("version") != VERSION:
                    raise InputError(f"{path} was written by a newer release: upgrade to read it.")
                for row in filter(None, map(_parse_line, file)):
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


def _convert_to_list(value: Any) -> Any:
    """Convert the arrays that orjson does not take: strided ones, and tensors."""
    return value.tolist()


def _parse_line(line: bytes) -> Row | None:
    try:
        row: Row = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return row if line.endswith(b"\n") else None
