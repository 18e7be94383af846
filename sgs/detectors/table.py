"""A table of the user's detections as a base detector."""

from collections.abc import Sequence
from typing import Any

from sgs.base.errors import InputError, raise_problems
from sgs.base.files import hash_file
from sgs.config import EvalConfig
from sgs.data.record import Record
from sgs.data.score_tables import join_rows, parse_score, read_score_rows
from sgs.data.tables import normalize_column_name
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.detectors.detection import OUTPUT_KINDS, Detection, convert_detection

PREDICTIONS_COLUMN = "hammer_score"


class TableDetector(BaseDetector):
    ranks_by_logit = True
    runs_model = False

    def __init__(self, config: EvalConfig) -> None:
        if (table := config.detector_table) is None:
            raise InputError("The `table` detector needs `detector_table`: a file of scores.")
        if table.column == "score" and table.path.match("predictions_*.jsonl"):
            table = table.model_copy(update={"column": PREDICTIONS_COLUMN})
        self.config, self.table, self.name = config, table, table.name
        self.rows = read_score_rows(table)
        self.score_column = normalize_column_name(table.column)
        self.columns = _find_output_columns(self.score_column, [row for _, row in self.rows])
        self.provided = frozenset(OUTPUT_KINDS[field] for field in self.columns)

    def get_settings(self) -> dict[str, Any]:
        table = self.table
        return {"table": hash_file(table.path), "column": self.score_column, "scale": table.scale}

    def look_up_outputs(self, records: Sequence[Record]) -> list[DetectorOutput]:
        outputs, problems = [], []
        rows = join_rows(self.table, self.rows, records)
        for record, (location, row) in zip(records, rows, strict=True):
            cells = {field: row.get(column) for field, column in self.columns.items()}
            detection = Detection(parse_score(row[self.score_column]), **cells)
            try:
                outputs.append(convert_detection(detection, record.text, self.table.scale))
            except InputError as error:
                problems.append(f"{self.table.path}, {location}: {error}")
        raise_problems(problems)
        corners = [value for output in outputs for value in output.corners or ()]
        # HAMMER predicts "no box" as a box near the origin, which can be smaller than a pixel.
        if corners and max(corners) <= 1 and self.score_column != PREDICTIONS_COLUMN:
            raise InputError(
                f"{self.table.path}: the boxes look normalized, as no coordinate exceeds 1. Give "
                "pixels, not fractions of the image."
            )
        return outputs

    def get_notes(self) -> list[str]:
        absent = [field for field in OUTPUT_KINDS if field not in self.columns]
        return [
            f"The figures under {self.name} (`hammer` in the files) are those of {self.table.path}"
            + (f", which gives no {' or '.join(absent)}." if absent else ".")
        ]


def _find_output_columns(score_column: str, rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Return the column of each optional field: beside `x_score`, `x_box` if present, or `box`."""
    prefix = score_column.removesuffix("score") if score_column.endswith("_score") else ""
    names = set[str]().union(*rows)
    columns = {f: prefix + f if prefix + f in names else f for f in OUTPUT_KINDS}
    columns = {field: column for field, column in columns.items() if column in names}
    # A predictions file has every column, filled with nulls if the detector gave only scores.
    if score_column == PREDICTIONS_COLUMN:
        filled = {f for f, c in columns.items() if any(row.get(c) is not None for row in rows)}
        return {f: c for f, c in columns.items() if f in filled or (f == "box" and filled)}
    return columns
