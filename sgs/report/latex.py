"""Format a table of paired results as LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path

from sgs.base.text import escape_controls
from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.specs import SUMMARY_HEADINGS
from sgs.report.tables import PaperTable, classify_change, format_interval, format_p_value
from sgs.report.terminal import format_metric

GREEK_LETTERS = "αβγδεηθκλμστφω"  # Common in the names of runs; pdfLaTeX rejects them as text.
GREEK_NAMES = "alpha beta gamma delta epsilon eta theta kappa lambda mu sigma tau phi omega"
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "−": "$-$"}
    | {
        letter: f"$\\{name}$"
        for letter, name in zip(GREEK_LETTERS, GREEK_NAMES.split(), strict=True)
    }
)
CELLS = {"gain": r"\textbf{{{}}}$^{{+}}$", "loss": r"\underline{{{}}}$^{{-}}$", "none": "{}"}
LEGEND = "Bold with + is a gain, and underlined with − a loss"
MAX_FLOAT_ROWS = 22  # With their intervals, this many rows fit on a page.


def format_latex_table(
    table: PaperTable, path: Path, *, shows_intervals: bool = True, shows_counts: bool = False
) -> str:
    """Return the contents of the file `path`, whose last three components are the table's label.

    With `shows_counts`, add the verdicts that each row fixes and breaks. Blocks that do not fit on
    one page continue in further floats.
    """
    is_wide = len(table.columns) > len(SUMMARY_HEADINGS)  # Then headings and intervals are stacked.
    titles = [*table.columns.values(), *["Fixed", "Broken"] * shows_counts]
    titles = [_stack_lines(title.split()) for title in titles] if is_wide else titles
    blocks = []
    for name, results in table.blocks.items():
        rows = _format_rows(results, table.columns, is_wide, shows_intervals, shows_counts)
        if table.is_sliced:
            rows = [f"{'' if i else _escape_text(name)} & {row}" for i, row in enumerate(rows)]
        elif len(rows) > 1:
            rows.insert(1, r"\midrule")
        blocks.append("\n".join([r"\midrule", *rows]))
    label = re.sub(r"[^A-Za-z0-9_./]", "-", "/".join(path.with_suffix("").parts[-3:]))
    caption = _escape_text(table.format_caption(LEGEND, shows_intervals=shows_intervals))
    if shows_counts:
        caption += " Fixed and Broken count the verdicts that become right and wrong."
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a table that is too wide is scaled down.",
        *(f"% {escape_controls(note)}" for note in table.notes),
    ]
    system_count = len(next(iter(table.blocks.values())))
    for index, part in enumerate(batched(blocks, max(MAX_FLOAT_ROWS // system_count, 1))):
        lines += [
            r"\begin{table*}[tp]",
            r"\centering" + (r"\scriptsize" if is_wide else r"\footnotesize"),
            rf"\setlength{{\tabcolsep}}{{{1.5 if is_wide else 3}pt}}",
            rf"\caption{{Table~\ref{{tab:{label}}}, continued.}}\smallskip"
            if index
            else rf"\caption{{{caption}}}\label{{tab:{label}}}\smallskip",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * table.is_sliced}l{'c' * len(titles)}}}",
            r"\toprule",
            " & ".join([*[""] * table.is_sliced, "", *titles]) + r" \\",
            *part,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def _format_rows(
    results: Sequence[Comparison],
    columns: Mapping[str, str],
    is_wide: bool,
    shows_intervals: bool,
    shows_counts: bool,
) -> list[str]:
    rows = []
    for index, result in enumerate(results):
        cells = [
            CELLS[classify_change(result, key)].format(
                _escape_text(format_metric(result.metrics[key]))
            )
            for key in columns
        ]
        counts = [f"{result.fixed:,}", f"{result.broken:,}"] if index else ["", ""]
        row = " & ".join([_escape_text(result.name), *cells, *counts * shows_counts])
        if index and shows_intervals:
            details = [_format_interval_cell(result, key, is_wide) for key in columns]
            rows += [row + r" \\[1pt]", " & ".join(["", *details]) + r" \\[2pt]"]
        else:
            rows.append(row + r" \\")
    return rows


def _format_interval_cell(result: Comparison, key: str, is_wide: bool) -> str:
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


def _escape_text(text: str) -> str:
    return escape_controls(text).translate(_ESCAPES)
