"""A table of the user's detections as a base detector."""

from collections.abc import Sequence
from typing import Any

from sgs.base.errors import InputError, raise_problems
from sgs.base.files import hash_file
from sgs.base.store import Row
from sgs.config import EvalConfig
from sgs.data.record import Record
from sgs.data.score_tables import check_score_rows, join_rows, parse_score
from sgs.data.tables import LocatedRow, normalize_column_name
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.detectors.detection import OUTPUT_KINDS, Detection, convert_detection


class TableDetector(BaseDetector):
    ranks_by_logit = True
    runs_model = False

    def __init__(self, config: EvalConfig, rows: Sequence[LocatedRow]) -> None:
        """`rows` are those of `config.detector_table`."""
        assert config.detector_table is not None
        self.config, self.table, self.rows = config, config.detector_table, rows
        check_score_rows(self.table, rows)
        self.name, self.score_column = self.table.name, normalize_column_name(self.table.column)
        self.columns = _find_output_columns(self.score_column, [row for _, row in rows])
        self.provided = frozenset(OUTPUT_KINDS[field] for field in self.columns)

    def get_settings(self) -> dict[str, Any]:
        table = self.table
        return {"table": hash_file(table.path), "column": self.score_column, "scale": table.scale}

    def get_table_outputs(self, records: Sequence[Record]) -> list[DetectorOutput | None]:
        outputs, problems = [], []
        for record, (location, row) in zip(records, self.join_records(records), strict=True):
            try:
                outputs.append(self.convert_row(row, record.text))
            except InputError as error:
                problems.append(f"{self.table.path}, {location}: {error}")
        raise_problems(problems)
        return outputs

    def join_records(self, records: Sequence[Record]) -> list[LocatedRow]:
        return join_rows(self.table, self.rows, records)

    def convert_row(self, row: Row, caption: str) -> DetectorOutput | None:
        cells = {field: row.get(column) for field, column in self.columns.items()}
        detection = Detection(parse_score(row[self.score_column]), **cells)
        return convert_detection(detection, caption, self.table.scale)

    def get_notes(self) -> list[str]:
        absent = [field for field, kind in OUTPUT_KINDS.items() if kind not in self.provided]
        return [
            f"The figures under {self.name} (`hammer` in the files) are those of {self.table.path}"
            + (f", which gives no {' or '.join(absent)}." if absent else ".")
        ]


def _find_output_columns(score_column: str, rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Return the column of each optional field: beside `x_score`, `x_box` if present, or `box`."""
    prefix = score_column.removesuffix("score") if score_column.endswith("_score") else ""
    names = set[str]().union(*rows)
    columns = {f: prefix + f if prefix + f in names else f for f in OUTPUT_KINDS}
    return {field: column for field, column in columns.items() if column in names}
