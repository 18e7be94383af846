"""Paired results as CSV, Markdown and LaTeX files."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sgs.base.files import write_atomically, write_text
from sgs.base.text import escape_controls, escape_csv_cell
from sgs.evaluation.metrics.paired import CONFIDENCE, Comparison
from sgs.evaluation.metrics.specs import HEADINGS, STANDARD_METRICS, SUMMARY_HEADINGS
from sgs.report.tables import (
    classify_change,
    describe_matched_recall,
    describe_statistics,
    format_interval,
    format_p_value,
    format_signed,
    select_defined_metrics,
)
from sgs.report.terminal import format_metric

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "−": "$-$"}
)
LATEX_CELLS = {"gain": r"\textbf{{{}}}$^{{+}}$", "loss": r"\underline{{{}}}$^{{-}}$", "none": "{}"}
MARKDOWN_CELLS = {"gain": "**{}** (gain)", "loss": "*{}* (loss)", "none": "{}"}


def write_paper_table(
    stem: Path,
    results: Sequence[Comparison],
    row_count: int,
    notes: Sequence[str],
    keys: Sequence[str] = STANDARD_METRICS,
    headings: Mapping[str, str] = HEADINGS,
) -> None:
    """Write `stem` with .tex, .md and .csv appended."""
    columns = {key: headings[key] for key in keys}
    write_text(Path(f"{stem}.tex"), format_latex_table(results, row_count, notes, columns))
    write_text(Path(f"{stem}.md"), _format_markdown_table(results, row_count, notes, columns))
    rows = [
        {"name": r.name, **{key: r.metrics[key] for key in keys}, **_build_statistics(r, keys)}
        for r in results
    ]
    write_csv(Path(f"{stem}.csv"), rows)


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
    latex = format_latex_table(results, row_count, notes, columns, shows_counts=True)
    write_text(directory / "table.tex", latex)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells]
            for cells in (columns, *(map(row.get, columns) for row in rows))
        )


def format_latex_table(
    results: Sequence[Comparison],
    row_count: int,
    notes: Sequence[str],
    columns: Mapping[str, str],
    *,
    shows_counts: bool = False,
) -> str:
    """With `shows_counts`, add the verdicts that each row fixes and breaks."""
    is_wide = len(columns) > len(SUMMARY_HEADINGS)  # Then headings and intervals take two lines.
    titles = [*columns.values(), *["Fixed", "Broken"] * shows_counts]
    titles = [_stack_lines(title.split()) for title in titles] if is_wide else titles
    body = []
    for result in results:
        cells = [
            LATEX_CELLS[classify_change(result, key)].format(
                _escape_latex(format_metric(result.metrics[key]))
            )
            for key in columns
        ]
        counts = ["", ""] if result is results[0] else [f"{result.fixed:,}", f"{result.broken:,}"]
        row = " & ".join([_escape_latex(result.name), *cells, *counts * shows_counts])
        if result is results[0]:
            body += [row + r" \\", *[r"\midrule"] * (len(results) > 1)]
            continue
        details = [_format_latex_detail(result, key, is_wide) for key in columns]
        body += [row + r" \\[1pt]", " & ".join(["", *details]) + r" \\[2pt]"]
    legend = "Bold with + is a gain, and underlined with - a loss"
    caption = _escape_latex(_describe_table(results, row_count, columns, legend))
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {escape_controls(note)}" for note in notes),
        r"\begin{table*}[t]",
        r"\centering" + (r"\scriptsize" if is_wide else r"\footnotesize"),
        rf"\setlength{{\tabcolsep}}{{{1.5 if is_wide else 3}pt}}",
        rf"\caption{{{caption}}}\smallskip",
        rf"\begin{{tabular}}{{l{'c' * len(titles)}}}",
        r"\toprule",
        " & ".join(["", *titles]) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_detail(result: Comparison, key: str, is_wide: bool) -> str:
    if (interval := result.intervals[key]) is None:
        return ""
    if interval == (0, 0):
        return r"{\tiny same}"
    text, p_value = format_interval(interval), format_p_value(result.p_values.get(key))
    p_text = f"p{p_value}" if "<" in p_value else f"p{{=}}{p_value}"
    lines = [*(text.split() if is_wide else [text]), p_text.replace("<", "{<}").replace("0.", ".")]
    return rf"{{\tiny {_stack_lines(f'${line}$' for line in lines)}}}"


def _stack_lines(lines: Iterable[str]) -> str:
    return r"\shortstack{" + r"\\{}".join(lines) + "}"


def _format_markdown_table(
    results: Sequence[Comparison], row_count: int, notes: Sequence[str], columns: Mapping[str, str]
) -> str:
    rows = [["", *columns.values()], ["---", *["--:"] * len(columns)]]
    for result in results:
        values = (
            MARKDOWN_CELLS[classify_change(result, key)].format(format_metric(result.metrics[key]))
            for key in columns
        )
        rows.append([_escape_markdown(result.name), *values])
        if result is not results[0]:
            changes = (
                f"{format_signed(result.differences[key])} {format_interval(result.intervals[key])}"
                for key in columns
            )
            p_values = (format_p_value(result.p_values.get(key)) for key in columns)
            rows += [["… difference", *changes], ["… p", *map(_escape_markdown, p_values)]]
    caption = _describe_table(results, row_count, columns, "Gains and losses are marked")
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([table, *map(_escape_markdown, (caption, *notes))]) + "\n"


def _describe_table(
    results: Sequence[Comparison], row_count: int, columns: Mapping[str, str], legend: str
) -> str:
    sentences = [f"Percentages on {row_count:,} samples."]
    if len(results) > 1:
        sentences += [
            f"Brackets hold the {CONFIDENCE}% interval of the difference from the first row.",
            f"{legend}.",
            describe_statistics(results[0]),
        ]
    if "matched_recall" in columns:
        sentences.append(describe_matched_recall(results[0]))
    return " ".join(sentences)


def _build_statistics(result: Comparison, keys: Iterable[str]) -> dict[str, float | None]:
    row: dict[str, float | None] = {}
    for key in keys:
        low, high = result.intervals[key] or (None, None)
        row |= {f"{key}_diff": result.differences[key], f"{key}_low": low, f"{key}_high": high}
        row |= {f"{key}_p": result.raw_p_values.get(key), f"{key}_p_holm": result.p_values.get(key)}
    return row


def _escape_latex(text: str) -> str:
    return escape_controls(text).translate(_LATEX)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#$~!]", r"\\\g<0>", escape_controls(text))
