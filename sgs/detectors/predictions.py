"""A run's predictions as a base detector, which gives that run's metrics again."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.config import EvalConfig
from sgs.config.schema import DetectorTable
from sgs.data.predictions import RESULT_FIELDS, SYSTEMS, find_provided_outputs
from sgs.data.record import Record, parse_numbers
from sgs.data.score_tables import join_rows, parse_score
from sgs.data.tables import LocatedRow
from sgs.detectors.base import DetectorOutput, TokenizerSpec
from sgs.detectors.detection import Detection, convert_detection
from sgs.detectors.table import TableDetector
from sgs.fusion.outputs import MAX_LOGIT, BoolArray, IndexArray

MIN_MARGIN = 1e-37  # Above 0 in float32.


@dataclass(frozen=True)
class RecordedOutput(DetectorOutput):
    """A row of predictions. A network may have marked only some pieces of its `word_indices`."""

    token_indices: Sequence[float] | None = None  # The marked pieces. Older files lack them.
    token_counts: Sequence[float] = ()  # As in `RowMetrics.pieces`.

    def select_marked_pieces(
        self, pieces: IndexArray, piece_words: NDArray[Any], is_edited: BoolArray
    ) -> IndexArray:
        """Return the marked ones of `pieces`, which are all the pieces of the marked words.

        Without `token_indices`, the result has the recorded numbers of true and false positives.
        `piece_words` and `is_edited` have each piece's word index and label.
        """
        if self.token_indices is not None:
            return pieces[np.isin(pieces, self.token_indices)]
        counts = list(map(int, self.token_counts))
        if len(counts) != 4 or [sum(counts), sum(counts[2:])] != [len(is_edited), is_edited.sum()]:
            return pieces  # The run had another tokenizer, or other labels.
        # Each word's first piece has priority, so that every word stays marked.
        pieces = pieces[np.argsort(np.diff(piece_words[pieces], prepend=-1) == 0, kind="stable")]
        edited, others = pieces[is_edited[pieces]], pieces[~is_edited[pieces]]
        return np.concatenate([edited[: counts[3]], others[: counts[1]]])


def find_predicted_system(table: DetectorTable, rows: Sequence[LocatedRow]) -> str | None:
    """Return the system whose scores `table` selects, or None if `rows` are not predictions.

    The default is the run's detector or, if that was off, its scene score.
    """
    if not rows or not all(isinstance(r, dict) and r.keys() >= {*RESULT_FIELDS} for _, r in rows):
        return None
    if table.column == "score" and "score" not in rows[0][1]:
        has_detector = any(_has_value(row["hammer_flag"]) for _, row in rows)
        return "hammer" if has_detector else "scene"
    return next((system for system in SYSTEMS if table.column == f"{system}_score"), None)


class PredictionsDetector(TableDetector):
    has_pixel_boxes = True

    def __init__(self, config: EvalConfig, rows: Sequence[LocatedRow], system: str) -> None:
        assert config.detector_table is not None
        self.config, self.table, self.rows = config, config.detector_table, rows
        self.name, self.system, self.score_column = self.table.name, system, f"{system}_score"
        names = rows[0][1].keys()
        columns = {name: [row.get(name) for _, row in rows] for name in names}
        self.provided = find_provided_outputs(columns, system)
        if system != "scene" and any(columns["hammer_types"]):
            self.provided |= {"types"}
        # Token indices are those of the run's tokenizer, unless the config sets another.
        self.has_token_indices = f"{system}_tokens" in names and not (
            config.model_fields_set & {"text_encoder", "max_words"}
            and str(super().tokenizer_spec) != columns["tokenizer"][0]
        )
        # The scene score is no probability, so its log-odds are its distance from the threshold.
        scores = np.array(list(map(parse_score, columns["scene_score"])))
        is_unflagged = np.array([not _is_true(flag) for flag in columns["scene_flag"]])
        lowest = float(np.fmin.reduce(scores, initial=0)) - 1
        self.scene_threshold = float(np.fmax.reduce(scores[is_unflagged], initial=lowest))

    @property
    def tokenizer_spec(self) -> TokenizerSpec:
        if self.has_token_indices:
            return TokenizerSpec.parse(self.rows[0][1]["tokenizer"])
        return super().tokenizer_spec

    def get_notes(self) -> list[str]:
        note = (
            f"{self.table.path} does not name this run's tokenizer. The token metrics equal that "
            "run's only if `text_encoder` and `max_words` are the same."
        )
        is_unchecked = "tokens" in self.provided and not self.has_token_indices
        return [*super().get_notes(), *[note] * is_unchecked]

    def join_records(self, records: Sequence[Record]) -> list[LocatedRow]:
        """Join as configured. By default, records in another order are found by their content."""
        if "on" in self.table.model_fields_set:
            return join_rows(self.table, self.rows, records, allow_repeats=True)
        with suppress(InputError):
            return join_rows(self.table, self.rows, records)
        fields = [*["id"] * all(record.has_id for record in records), "image", "text"]
        table = self.table.model_copy(update={"on": fields})
        return join_rows(table, self.rows, records, allow_repeats=True)

    def convert_row(self, row: Row, caption: str) -> DetectorOutput | None:
        """Return None for a row that the run could not score, or that its cascade skipped."""
        system = self.system
        if not _has_value(row[f"{system}_flag"]):
            return None
        types = None if system == "scene" else row["hammer_types"]
        detection = Detection(0, types, row[f"{system}_box"], row[f"{system}_words"])
        output = convert_detection(detection, caption, "logit")
        try:
            logits = np.array([0, self._compute_margin(row)], np.float32)
            output = replace(output, binary_logits=logits)
            if system != "scene" and (types := parse_numbers(row.get("hammer_type_logits"))):
                output = replace(output, type_logits=np.array(types, np.float32).reshape(4))
            indices = parse_numbers(row[f"{system}_tokens"]) if self.has_token_indices else None
            counts = parse_numbers(row.get(f"{system}_token_counts"))
        except ValueError as error:
            raise InputError(f"a `{system}` field is malformed: {error!s:.80}.") from error
        return RecordedOutput(**vars(output), token_indices=indices, token_counts=counts)

    def _compute_margin(self, row: Row) -> float:
        """Return log-odds that rank as the run's scores do, and exceed 0 where it has a flag."""
        score = parse_score(row[self.score_column])
        if self.system == "scene":
            margin = -MAX_LOGIT if math.isnan(score) else score - self.scene_threshold
        elif _has_value(logit := row.get(f"{self.system}_logit")):
            margin = parse_score(logit)
        else:
            margin = convert_detection(Detection(score), "", "probability").binary_logits[1]
        return max(margin, MIN_MARGIN) if _is_true(row[f"{self.system}_flag"]) else margin


def _has_value(cell: Any) -> bool:
    return cell is not None and cell != ""


def _is_true(cell: Any) -> bool:
    return str(cell).lower() in ("true", "1")
