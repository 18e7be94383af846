"""Read a finished run's predictions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import batched, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.data.predictions import RECORD_FIELDS, RESULT_FIELDS, VERSION, Columns
from sgs.data.record import Record
from sgs.data.tables import parse_json_lines

if TYPE_CHECKING:
    import pandas as pd

CHUNK_ROWS = 1024
SLICE_PREFIX = "slice_"  # Of the fields that hold `Record.slice_values`.


def load_run(path: str | Path) -> "pd.DataFrame":
    """Return a run's predictions, one row a record, in input order.

    `path` is the run's directory, its `evaluation` directory or a predictions file. Scores are
    floats, NaN where a part is off or abstains; flags are nullable booleans; ids keep their type.
    """
    import pandas as pd

    frame = pd.DataFrame(read_columns(find_predictions_file(path))).drop(columns="version")
    types = {name: "boolean" for name in frame.columns if name.endswith("_flag")}
    scores = [name for name in RESULT_FIELDS if name.endswith("_score")]
    scores += [name for name in frame.columns if name.startswith(("sim_", "cue_"))]
    return frame.astype(
        {**types, **dict.fromkeys(scores, "float64"), "width": "Int64", "height": "Int64"}
    )


def find_predictions_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if path.is_file():
        return path
    found = sorted(
        [*path.glob("predictions_*.jsonl"), *path.glob("evaluation/predictions_*.jsonl")]
    )
    if len(found) > 1:
        raise InputError(f"{path} has several predictions files. Name one: {found[0]}, {found[1]}.")
    if not found:
        raise InputError(
            f"There is no run at {path}. Give OUTPUT_DIR/LOG_NUM of `sgs test`, "
            "or the predictions file in it."
        )
    return found[0]


def read_columns(path: Path) -> dict[str, list[Any]]:
    """Return a predictions file by field. A row that lacks a field has None for it."""
    columns: dict[str, list[Any]] = {}
    for index, rows in enumerate(batched(_read_rows(path), CHUNK_ROWS)):
        for name in dict.fromkeys(name for row in rows for name in row if name not in columns):
            columns[name] = [None] * (index * CHUNK_ROWS)
        for name, column in columns.items():
            column += [row.get(name) for row in rows]
    return columns


def build_stored_records(columns: Columns) -> list[Record]:
    """Return the records of stored predictions. Each `source` is the path as the data gave it."""
    images = columns["image"]
    # `dataset` and `news_item` are optional.
    datasets = [
        dataset or ("dgm4" if image.startswith("DGM4/") else "custom")
        for image, dataset in zip(images, columns.get("dataset", repeat(None)), strict=False)
    ]
    has_ids = [item is not None for item in columns.get("news_item", images)]
    labels = (columns[name] for name in ("fake_cls", "fake_image_box", "fake_text_pos"))
    fields: list[Any] = [columns["id"], images, images, columns["text"], datasets, *labels, has_ids]
    records = list(map(Record, *fields))
    if names := [name for name in columns if name.startswith(SLICE_PREFIX)]:
        records = [
            replace(r, slice_values={n.removeprefix(SLICE_PREFIX): columns[n][i] for n in names})
            for i, r in enumerate(records)
        ]
    return records


def _read_rows(path: Path) -> Iterator[Row]:
    if path.suffix != ".jsonl":
        raise InputError(f"{path} is not a predictions file; those end in .jsonl.")
    fields = {*RECORD_FIELDS, *RESULT_FIELDS, "error"}
    where = None
    # Streamed, since a run's predictions are several times the size of its records.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for where, row in parse_json_lines(file, path):
            version = row.get("version") if isinstance(row, dict) else None
            if isinstance(version, int) and version > VERSION:
                raise InputError(f"{path} was written by a newer release: upgrade to read it.")
            if version != VERSION or not row.keys() >= fields:
                raise InputError(f"{path}, {where} is not a row of predictions from `sgs test`.")
            yield row
    if where is None:
        raise InputError(f"{path} has no predictions.")


def read_metrics(predictions: Path) -> Row:
    """Return the metrics file beside a predictions file; empty if it is absent or malformed."""
    name = predictions.name.replace("predictions_", "metrics_", 1)
    with suppress(OSError, ValueError, TypeError):
        return dict(orjson.loads(predictions.with_name(name).with_suffix(".json").read_bytes()))
    return {}
