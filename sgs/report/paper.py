"""Build the paper's Tables 1 to 5 for a run.

As in the paper, a row's figures are taken over the scene mismatches alone, so its accuracy is its
recall. Pristine photos, where there are any, give its AUC and false alarms.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from sgs.base.files import write_text
from sgs.base.text import escape_controls
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.plugin_stages import ScorerStage
from sgs.evaluation.inference.run import Inference
from sgs.evaluation.metrics.curves import ScoreArray
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.evaluation.metrics.values import compute_auc, compute_mean_percent, compute_metrics
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.outputs import BoolArray, Float64Array
from sgs.report.paper_forms import (
    ACC_F1_COLUMN,
    BASELINES,
    HAMMER_COLUMNS,
    PUBLISHED_HAMMER,
    TWO_CLASS_COLUMNS,
    Figures,
)
from sgs.report.terminal import create_console

VERSION = 1


@dataclass(frozen=True)
class PaperTable:
    title: str
    columns: tuple[tuple[str, str], ...]  # Each column's heading, and the format of its cells.
    rows: dict[str, Figures]
    published: Mapping[str, Figures]


class _PaperRows:
    """Row masks of the run's scene mismatches and pristine photos."""

    def __init__(self, evaluation: Evaluation) -> None:
        labels = evaluation.row_metrics[evaluation.final_system]
        is_in_metrics = evaluation.is_in_metrics
        self.evaluation = evaluation
        self.scene, self.pristine = is_in_metrics & labels.scene, is_in_metrics & ~labels.fake
        datasets = {record.dataset for record in compress(evaluation.records, self.scene)}
        self.is_dgm4plus = datasets == {"dgm4plus"}

    def build_table(
        self,
        title: str,
        columns: tuple[tuple[str, str], ...],
        rows: dict[str, Figures],
        published: Mapping[str, Figures],
    ) -> PaperTable:
        columns += TWO_CLASS_COLUMNS if self.pristine.any() else ()
        return PaperTable(title, columns, rows, published if self.is_dgm4plus else {})

    def compute_detection_metrics(self, scores: ScoreArray, flags: BoolArray) -> Figures:
        is_compared, recall = self.scene | self.pristine, float(flags[self.scene].mean())
        return {
            "n": int(self.scene.sum()),
            "flagged": 100 * recall,
            "acc": recall,
            "f1": 2 * recall / (1 + recall),
            "auc": compute_auc(scores[is_compared], self.scene[is_compared]),
            "false_alarms": compute_mean_percent(flags[self.pristine]),
            "abstained": compute_mean_percent(np.isnan(scores[is_compared])),
        }


def build_paper_tables(evaluation: Evaluation, inference: Inference) -> list[PaperTable]:
    """Return Tables 1 to 5 and a table of the scene score; [] if no row is a scene mismatch."""
    rows = _PaperRows(evaluation)
    if not rows.scene.any():
        return []
    tables = [
        rows.build_table(b.title, b.columns, figures, b.published)
        for kind, b in BASELINES.items()
        for figures in [dict(_build_scorer_rows(rows, inference.pipeline, kind))]
    ]
    title = "Table 5. The detector, by HAMMER's conventions"
    published = {"HAMMER (released)": PUBLISHED_HAMMER}
    figures = dict(_build_detector_rows(rows, inference))
    tables.append(rows.build_table(title, HAMMER_COLUMNS, figures, published))
    if (scene := evaluation.row_metrics.get("scene")) and (setting := inference.pipeline.fusion):
        name = " + ".join(setting.get_weights()) or "no weighted cue"
        figures = {name: rows.compute_detection_metrics(scene.scores, scene.flags)}
        columns = (("% flagged", "{flagged:.1f}"), ACC_F1_COLUMN)
        tables.append(rows.build_table("Beside them: this run's scene score", columns, figures, {}))
    return tables


def _build_scorer_rows(
    rows: _PaperRows, pipeline: Pipeline, kind: str
) -> Iterator[tuple[str, Figures]]:
    evaluation, baseline = rows.evaluation, BASELINES[kind]
    for stage in pipeline.scorers:
        if not isinstance(stage, ScorerStage) or stage.plugin.type != kind:
            continue
        details = evaluation.columns.get(f"{stage.label}_{baseline.detail}")
        values = np.array(details or [None] * len(rows.scene), dtype=float)
        mismatch_values = values[rows.scene & ~np.isnan(values)]
        statistics = _compute_statistics(mismatch_values) if len(mismatch_values) else {}
        flags = baseline.compute_flags(values, statistics.get("median", np.inf))
        figures = rows.compute_detection_metrics(evaluation.cues[stage.label], flags)
        yield f"{stage.label}: {' + '.join(stage.plugin.models)}", {**statistics, **figures}


def _compute_statistics(values: Float64Array) -> dict[str, float]:
    return {
        "mean": float(values.mean()),
        "sd": float(values.std()),
        "median": float(np.median(values)),
    }


def _build_detector_rows(rows: _PaperRows, inference: Inference) -> Iterator[tuple[str, Figures]]:
    evaluation = rows.evaluation
    # The original reads an unannotated box as "no box", and counts the tokenizer's words.
    items = [
        replace(
            item,
            record=replace(
                r, dataset="dgm4", box=r.box or (), word_positions=r.word_positions or ()
            ),
        )
        for item in inference.items
        for r in [item.record]
    ]
    labels, outputs = replace(inference, items=items).labels, inference.outputs
    detector_name, setting = evaluation.provenance.detector, inference.pipeline.fusion
    detector_detections = outputs.base if "hammer" in evaluation.row_metrics else None
    fused = fuse_outputs(outputs, setting).detections if setting and outputs.base else None
    for name, detections in (
        (str(detector_name), detector_detections),
        (f"{detector_name} + SGS", fused),
    ):
        if detections:
            metrics = compute_metrics(compute_row_metrics(detections, labels).select(rows.scene))
            detection = rows.compute_detection_metrics(detections.ranking_scores, detections.flags)
            yield name, {**{key: metrics[key] for key in PUBLISHED_HAMMER}, **detection}


def write_tables(evaluation: Evaluation, inference: Inference, directory: RunDirectory) -> None:
    """Print the tables, and save them as text and as JSON."""
    tables = build_paper_tables(evaluation, inference)
    notes = _build_notes(_PaperRows(evaluation), tables)
    # Wide enough that no figure is ever wrapped or truncated.
    output = create_console()
    output.width = 1000
    with output.capture() as captured:
        for table in tables:
            output.print(table.title, _render_table(table), sep="\n")
    text = "\n".join(
        [*map(str.rstrip, Text.from_ansi(captured.get()).plain.splitlines()), *notes, ""]
    )
    table_values = [{"title": t.title, "rows": t.rows, "published": t.published} for t in tables]
    document = {"version": VERSION, "tables": table_values, "notes": notes}
    write_text(directory.get_path("paper", ".json"), json.dumps(document, indent=2) + "\n")
    write_text(directory.get_path("paper", ".txt"), text)
    print(f"\n{text}")


def _render_table(table: PaperTable) -> Table:
    rich_table = Table("Method", box=box.SIMPLE_HEAD)
    for heading, _ in table.columns:
        rich_table.add_column(heading, justify="right")
    published = {f"Published: {name}": figures for name, figures in table.published.items()}
    for name, figures in {**(table.rows or {"Not in this run": {}}), **published}.items():
        rich_table.add_row(
            escape_controls(name),
            *(_format_cell(cell_format, figures) for _, cell_format in table.columns),
        )
    return rich_table


def _format_cell(cell_format: str, figures: Figures) -> str:
    def format_field(field: re.Match[str]) -> str:
        value = figures.get(field[1])
        return "–" if value is None else format(value, field[2])

    return re.sub(r"\{(\w+):(.*?)\}", format_field, cell_format)


def _build_notes(rows: _PaperRows, tables: list[PaperTable]) -> list[str]:
    if not tables:
        return ["The paper's tables need scene mismatches, and this data has none."]
    notes = [f"Figures are over the {rows.scene.sum():,} scene mismatches, so Acc is recall."]
    if rows.pristine.any():
        notes.append(f"AUC and false alarms are against {rows.pristine.sum():,} pristine rows.")
    else:
        notes.append(
            "There are no pristine photos here, so false alarms are unknown: flagging everything "
            "would score 100%."
        )
    notes += [
        f"{escape_controls(name)} abstained on {share:.1f}% of the rows, which count as unflagged."
        for table in tables
        for name, figures in table.rows.items()
        if (share := figures["abstained"])
    ]
    if rows.is_dgm4plus:
        notes.append(
            "Table 5 takes DGM4+'s unannotated boxes for empty ones, so its IoU is the share of "
            "rows with no box predicted. The published rows cover 4,632 images, with prompts that "
            "the paper does not give."
        )
    return notes
