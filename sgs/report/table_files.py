"""Write paired results as CSV, Markdown and LaTeX files."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sgs.base.files import write_atomically, write_text
from sgs.base.text import escape_controls, escape_csv_cell
from sgs.data.slices import FILE_PREFIX, OUTLET, TYPE, VAL_FILE
from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.specs import HEADINGS, STANDARD_METRICS, SUMMARY_HEADINGS
from sgs.evaluation.results.slices import SliceComparison
from sgs.report.explanation import format_class
from sgs.report.latex import format_latex_table
from sgs.report.tables import (
    PaperTable,
    classify_change,
    format_interval,
    format_p_value,
    format_signed,
    select_defined_metrics,
)
from sgs.report.terminal import format_metric

MARKDOWN_CELLS = {"gain": "**{}** (gain)", "loss": "*{}* (loss)", "none": "{}"}
SLICE_TITLES = {TYPE: "manipulation type", OUTLET: "news outlet", VAL_FILE: "data file"}


def write_paper_table(
    stem: Path,
    results: Sequence[Comparison],
    row_count: int,
    notes: Sequence[str],
    keys: Sequence[str] = STANDARD_METRICS,
    headings: Mapping[str, str] = HEADINGS,
    title: str = "",
) -> None:
    """Write `stem` with .tex, .compact.tex, .md and .csv appended. `title` starts the caption."""
    description = f"{title} Percentages on {row_count:,} samples.".lstrip()
    table = PaperTable({"": results}, {key: headings[key] for key in keys}, description, notes)
    _write_formats(stem, table, [_build_csv_row(result, keys) for result in results])


def write_slice_tables(
    stem: Path,
    slices_by_column: Mapping[str, Mapping[str, SliceComparison]],
    row_count: int,
    notes: Sequence[str],
    headings: Mapping[str, str] = SUMMARY_HEADINGS,
) -> None:
    """Write the formats of `write_paper_table` for each column, as `stem`.by_COLUMN."""
    for column, slices in slices_by_column.items():
        if not slices:
            continue
        blocks = {
            f"{_format_slice_name(column, value)} ({count:,})": results
            for value, (count, results) in slices.items()
        }
        keys = select_defined_metrics([result for block in blocks.values() for result in block])
        keys = [
            key for key in keys if (column, key) != (TYPE, "scene_recall")
        ]  # Equal to accuracy.
        description = (
            f"Percentages by {SLICE_TITLES.get(column, column.removeprefix(FILE_PREFIX))}, with "
            "the number of samples in parentheses."
        )
        if omitted_count := row_count - sum(count for count, _ in slices.values()):
            description += f" The other {omitted_count:,} samples have no value."
        baselines = [results[0].metrics for results in blocks.values()]
        if any(m["false_alarm_rate"] is None and m["AUC_cls"] is not None for m in baselines):
            description += (
                " In a block with only fakes, accuracy is the share caught, and the AUC is "
                "measured and tested on that block together with all the pristine samples."
            )
        rows = [
            {"slice": value, "rows": count, **_build_csv_row(result, list(HEADINGS))}
            for value, (count, results) in slices.items()
            for result in results
        ]
        table = PaperTable(blocks, {key: headings[key] for key in keys}, description, notes)
        _write_formats(Path(f"{stem}.by_{re.sub(r'[^\w-]', '_', column)}"), table, rows)


def write_results(
    directory: Path,
    results: Sequence[Comparison],
    row_count: int,
    notes: Sequence[str],
    headings: Mapping[str, str] = SUMMARY_HEADINGS,
) -> None:
    """Write `summary.csv`, with every metric, and `table.tex`, with the terminal's columns."""
    rows = [
        {"name": r.name, **r.metrics, "fixed": r.fixed, "broken": r.broken}
        | _build_statistics(r, r.intervals)
        for r in results
    ]
    write_csv(directory / "summary.csv", rows)
    columns = {key: headings[key] for key in select_defined_metrics(results)}
    table = PaperTable({"": results}, columns, f"Percentages on {row_count:,} samples.", notes)
    _write_latex(directory / "table", table, shows_counts=True)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells]
            for cells in (columns, *(map(row.get, columns) for row in rows))
        )


def _write_formats(stem: Path, table: PaperTable, csv_rows: Sequence[Mapping[str, Any]]) -> None:
    _write_latex(stem, table)
    write_text(Path(f"{stem}.md"), _format_markdown_table(table))
    write_csv(Path(f"{stem}.csv"), csv_rows)


def _write_latex(stem: Path, table: PaperTable, *, shows_counts: bool = False) -> None:
    path, compact_path = Path(f"{stem}.tex"), Path(f"{stem}.compact.tex")
    write_text(path, format_latex_table(table, path, shows_counts=shows_counts))
    write_text(compact_path, format_latex_table(table, compact_path, shows_intervals=False))


def _format_slice_name(column: str, value: str) -> str:
    if column != TYPE:
        return value
    return format_class(value).replace("_", " ").capitalize()


def _format_markdown_table(table: PaperTable) -> str:
    columns = table.columns
    rows = [["", *columns.values()], ["---", *["--:"] * len(columns)]]
    for name, results in table.blocks.items():
        rows += [[f"**{_escape_markdown(name)}**", *[""] * len(columns)]] if name else []
        for index, result in enumerate(results):
            values = (
                MARKDOWN_CELLS[classify_change(result, k)].format(format_metric(result.metrics[k]))
                for k in columns
            )
            rows.append([_escape_markdown(result.name), *values])
            if index:
                changes = (
                    f"{format_signed(result.differences[k])} {format_interval(result.intervals[k])}"
                    for k in columns
                )
                p_values = (format_p_value(result.p_values.get(key)) for key in columns)
                rows += [["… difference", *changes], ["… p", *map(_escape_markdown, p_values)]]
    paragraphs = table.format_caption("Gains and losses are marked"), *table.notes
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([body, *map(_escape_markdown, paragraphs)]) + "\n"


def _build_csv_row(result: Comparison, keys: Sequence[str]) -> dict[str, Any]:
    metrics = {key: result.metrics[key] for key in keys}
    return {"name": result.name, **metrics, **_build_statistics(result, keys)}


def _build_statistics(result: Comparison, keys: Iterable[str]) -> dict[str, float | None]:
    row: dict[str, float | None] = {}
    for key in keys:
        low, high = result.intervals[key] or (None, None)
        row |= {f"{key}_diff": result.differences[key], f"{key}_low": low, f"{key}_high": high}
        row |= {f"{key}_p": result.raw_p_values.get(key), f"{key}_p_holm": result.p_values.get(key)}
    return row


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#$~!]", r"\\\g<0>", escape_controls(text))
