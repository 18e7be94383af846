"""`--config RUN_DIRECTORY`: use the config of a finished run, from any working directory."""

import argparse
import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError
from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.config import EvalConfig, load_config, parse_config
from sgs.config.loading import list_built_in_configs, list_fusion_overrides
from sgs.data.predictions import SYSTEMS
from sgs.evaluation.results.provenance import UNHASHED_KEYS
from sgs.evaluation.results.reading import find_predictions_file, read_metrics
from sgs.evaluation.results.run_directory import find_output_directory, read_epoch

# The `fusion` keys that disable others. A finished run's values have been accepted already.
DISABLING_KEYS = ("rule", "raw_cues", "threshold")
TEXT_KEYS = ("method_name", "slices", "where", "columns", "labels")  # These hold no paths.
HASH_LABELS = {
    "data": "records",
    "images": "images",
    "detector": "detector",
    "models": "models' settings or weights",
    "calibration": "calibration",
}


@dataclass(frozen=True)
class RunArguments[C: EvalConfig]:
    config: C
    config_name: str
    output_directory: Path
    epoch: str | None = None  # The `--test_epoch` of the repeated run.
    repeated_metrics: Mapping[str, Any] | None = None  # The metrics file of the repeated run.


@contextmanager
def enter_config[C: EvalConfig](
    schema: type[C], args: argparse.Namespace
) -> Iterator[RunArguments[C]]:
    """Load `--config`. If it is a finished run, use that run's working directory in the block.

    The run's paths are not made absolute instead, because a plugin's options name its store.
    """
    flags = {**options.get_model_flags(args), "recompute": args.recompute, "slices": args.slices}
    path = Path(args.config).expanduser()
    if args.config in list_built_in_configs() or not (path.is_dir() or path.suffix == ".jsonl"):
        config = load_config(schema, args.config, args.overrides, **flags)
        yield RunArguments(config, args.config, args.output_dir)
        return
    predictions = find_predictions_file(path).resolve()
    metrics = read_metrics(predictions)
    if not isinstance(stored := metrics.get("config"), dict):
        raise InputError(
            f"The metrics file beside {predictions} is missing or malformed. It has the config "
            "that repeats the run."
        )
    origin = f"The run {path}"
    config = parse_config(schema, stored, args.overrides, origin=origin, **flags)
    metrics["config"] = parse_config(schema, stored, origin=origin).model_dump(
        mode="json"
    )  # With new defaults.
    output_directory = args.output_dir
    if output_directory is options.DEFAULT_OUTPUT_DIRECTORY:
        output_directory = find_output_directory(predictions) or output_directory
    output_directory = output_directory.absolute()
    stored_strings = set(_list_strings(stored))
    directory = _find_working_directory(metrics, stored_strings, predictions)
    values = _resolve_new_paths(config.model_dump(), stored_strings)
    config = parse_config(schema, values, recompute=config.recompute)
    print(escape_controls(f"Repeating {predictions.parent}. Its paths start at {directory}."))
    with chdir(directory):
        config.fusion.check_unused_keys([*list_fusion_overrides(args.overrides), *DISABLING_KEYS])
        yield RunArguments(config, "repeat", output_directory, read_epoch(predictions), metrics)


def describe_repeat(repeated: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    """Say whether the metrics in `summary` equal those in `repeated`, and if not, what changed."""
    before, after = (_round_metrics(metrics) for metrics in (repeated, summary))
    if before.items() <= after.items():
        return "The metrics equal those of the repeated run."
    changes = [
        *(k for k in _list_changed_keys(repeated, summary, "config") if k not in UNHASHED_KEYS),
        *filter(None, map(HASH_LABELS.get, _list_changed_keys(repeated, summary, "hashes"))),
        *(f"version ({key})" for key in _list_changed_keys(repeated, summary, "versions")),
    ]
    suffix = f" Changed: {', '.join(dict.fromkeys(changes))}." if changes else ""
    return f"The metrics differ from those of the repeated run.{suffix}"


def _round_metrics(summary: Mapping[str, Any]) -> dict[tuple[str, str], float | None]:
    """Return each system's metrics, without the rounding errors that depend on the version."""
    return {
        (system, name): value and round(value, 8)
        for system in SYSTEMS
        for name, value in (summary.get(system) or {}).items()
    }


def _list_changed_keys(
    first: Mapping[str, Any], second: Mapping[str, Any], section: str
) -> list[str]:
    """List the keys of `section` that differ. Only a config omits the keys that are empty."""
    before, after = first.get(section, {}), second[section]
    keys = {**before, **after} if section == "config" else before
    return [key for key in keys if before.get(key) != after.get(key)]


def _find_working_directory(
    metrics: Mapping[str, Any], strings: set[str], predictions: Path
) -> Path:
    """Return the first directory from which most of the config's `strings` name a path.

    The candidates are the run's working directory, then the parents of `predictions` and the
    current directory, for a project that has moved or a run that recorded no directory.
    """
    recorded = metrics.get("working_directory")
    candidates = [*([Path(recorded)] if recorded else []), *predictions.parents[2:], Path.cwd()]
    return max(
        filter(os.path.isdir, candidates),
        key=lambda directory: sum(_is_existing_path(text, directory) for text in strings),
    )


def _is_existing_path(text: str, directory: Path) -> bool:
    """Return whether `text`, or the file of a `file.py:Class`, exists under `directory`."""
    names = filter(None, [text, text.rpartition(":")[0]])
    return any(os.path.exists(directory / name) for name in names)  # noqa: PTH110


def _resolve_new_paths(value: Any, stored_strings: set[str]) -> Any:
    """Make the paths that the command line adds to a config absolute, at any depth.

    A string counts as a path if it has a slash or a dot, and exists in the current directory.
    """
    if isinstance(value, dict):
        return {
            key: item if key in TEXT_KEYS else _resolve_new_paths(item, stored_strings)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_resolve_new_paths(item, stored_strings) for item in value]
    is_path = isinstance(value, Path) or (isinstance(value, str) and ("/" in value or "." in value))
    if is_path and str(value) not in stored_strings and _is_existing_path(str(value), Path.cwd()):
        return str(Path.cwd() / value)
    return value


def _list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_strings(item)
