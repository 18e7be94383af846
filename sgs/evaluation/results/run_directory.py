"""The files that a run writes."""

import glob
import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, Self

import orjson

from sgs.base.errors import InputError
from sgs.base.files import acquire_write_lock, hash_file, read_text, write_atomically, write_text
from sgs.base.text import escape_controls
from sgs.config import EvalConfig
from sgs.data.tables import remove_gzip_suffix
from sgs.evaluation.inference.stores import STORE_DIRECTORY
from sgs.evaluation.metrics.specs import ORIGINAL_METRICS
from sgs.evaluation.metrics.values import Metrics
from sgs.evaluation.results.evaluation import Evaluation

RUN_FILES = (
    *(("predictions", ".jsonl"), ("report", ".html"), ("shell", ".txt")),
    *(("paper", ".json"), ("paper", ".txt")),
    *(("table", ".tex"), ("table", ".compact.tex"), ("table", ".md"), ("table", ".csv")),
)


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    name: str  # The first data file's stem, with `test` as `all`, as in the original.
    input_hash: str

    @classmethod
    def build(
        cls,
        config: EvalConfig,
        config_name: str,
        output_dir: Path,
        log_num: str | None,
        input_hash: str,
    ) -> Self:
        """Name the directory `log_num`, or by default after the config, data and `input_hash`."""
        stem = remove_gzip_suffix(config.val_file[0].path).stem
        log_num = log_num or f"{Path(config_name).stem}-{stem}-{input_hash[:8]}"
        return cls(
            output_dir / log_num / "evaluation", "all" if stem == "test" else stem, input_hash
        )

    def archive_superseded(self, index: Path, files: Iterable[Path]) -> None:
        """Move the `files` of an earlier run with other inputs, whose hashes are in `index`."""
        if not index.is_file():
            return
        with suppress(ValueError, LookupError, TypeError):
            if orjson.loads(index.read_bytes())["hashes"]["inputs"] == self.input_hash:
                return
        archive = self.path.with_name("superseded") / f"{self.path.name}-{hash_file(index)[:8]}"
        archive.mkdir(parents=True, exist_ok=True)
        # The index moves last, so that an interrupted move is completed by the next run.
        for path in [*(path for path in files if path.is_file() and path != index), index]:
            path.replace(archive / path.name)
        print(escape_controls(f"The results of a run with other inputs were moved to {archive}."))

    def get_path(self, kind: str, suffix: str) -> Path:
        return self.path / f"{kind}_{self.name}{suffix}"

    def acquire_lock(self) -> AbstractContextManager[None]:
        return acquire_write_lock(self.get_path(".lock", ""), f"*_{glob.escape(self.name)}[._]*")

    def write(self, evaluation: Evaluation, summary: Mapping[str, Any], epoch: str) -> None:
        slice_tables = self.path.glob(f"table_{glob.escape(self.name)}.by_*")
        files = [*starmap(self.get_path, RUN_FILES), *slice_tables]
        self.archive_superseded(self.get_path("metrics", ".json"), files)
        with (
            write_atomically(self.get_path("predictions", ".jsonl")) as path,
            path.open("wb") as file,
        ):
            for row in evaluation.generate_rows():
                file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
        text = orjson.dumps(summary, default=str, option=orjson.OPT_INDENT_2).decode()
        write_text(self.get_path("metrics", ".json"), text + "\n")
        shell = {"arguments": sys.argv[1:], "config": summary["config"]}
        write_text(self.get_path("shell", ".txt"), json.dumps(shell, indent=2) + "\n")
        if summary["detector"]:
            _append_line(
                self.get_path("results", ".txt"), format_result_line(summary["hammer"], epoch)
            )
        if summary["detector"] and summary["fusion"]:
            _append_line(
                self.get_path("results", "_fused.txt"), format_result_line(summary["fused"], epoch)
            )


def find_output_directory(predictions: Path) -> Path | None:
    """Return the nearest parent of a run's `predictions` that has stored outputs, if any."""
    return next((p for p in predictions.parents[1:] if (p / STORE_DIRECTORY).is_dir()), None)


def read_epoch(predictions: Path) -> str | None:
    """Return the `--test_epoch` in the results file beside `predictions`, if there is one."""
    name = predictions.stem.replace("predictions_", "results_", 1)
    with suppress(InputError, ValueError, LookupError):
        return str(
            json.loads(read_text(predictions.with_name(f"{name}.txt")).splitlines()[-1])["epoch"]
        )
    return None


def format_result_line(metrics: Metrics | None, epoch: str) -> str:
    """Return the original's line: 22 percentages as strings, null where undefined."""
    values = {f"val_{name}": (metrics or {}).get(name) for name in ORIGINAL_METRICS}
    strings = {name: None if value is None else f"{value:.4f}" for name, value in values.items()}
    return json.dumps({**strings, "epoch": epoch})


def _append_line(path: Path, line: str) -> None:
    lines = read_text(path).splitlines() if path.exists() else []
    if lines[-1:] != [line]:  # So that repeating or resuming a run ends with the same file.
        write_text(path, "\n".join([*lines, line, ""]))
