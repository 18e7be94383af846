"""Describe paired results in text, and print them as terminal tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rich import box
from rich.table import Column, Table

from sgs.base.text import escape_controls
from sgs.evaluation.metrics.paired import CONFIDENCE, SIGNIFICANCE, Comparison, Interval
from sgs.evaluation.metrics.specs import (
    HEADINGS,
    METRIC_SPECS,
    SUMMARY_HEADINGS,
    select_shown_metrics,
)
from sgs.report.terminal import create_console, format_metric

RULE_METRICS = (
    *(k for k in SUMMARY_HEADINGS if METRIC_SPECS[k].output == "binary"),
    "matched_recall",
)
FEW_NEWS_ITEMS = 30
MARKS = {"gain": "+", "loss": "!", "none": ""}
TEST_DESCRIPTION = (
    f"A mark needs p below {SIGNIFICANCE:.2f} in a two-sided paired permutation test. Holm's "
    f"correction covers the metrics (up to {len(HEADINGS)}, shown or not) that differ between "
    "one system and the baseline; it does not cover several systems."
)


@dataclass(frozen=True)
class PaperTable:
    """The contents of a table, in any format. Each block's first row is that block's baseline."""

    blocks: Mapping[str, Sequence[Comparison]]  # By slice. An unsliced table has one, named "".
    columns: Mapping[str, str]  # The heading of each metric.
    description: str
    notes: Sequence[str]

    @property
    def is_sliced(self) -> bool:
        return "" not in self.blocks

    def format_caption(self, legend: str, *, shows_intervals: bool = True) -> str:
        """Return the description, and the method of the marks that `legend` explains."""
        baselines = [results[0] for results in self.blocks.values()]
        sentences = [self.description]
        if any(len(results) > 1 for results in self.blocks.values()):
            baseline = "the first row of the block" if self.is_sliced else "the first row"
            sentences += [f"{legend}, against {baseline}.", TEST_DESCRIPTION]
            if self.is_sliced:
                sentences.append(
                    "Each block is corrected separately, except that a figure that equals the "
                    "overall one keeps its overall p."
                )
            if shows_intervals:
                sentences += [
                    f"Brackets hold the {CONFIDENCE}% interval of the difference.",
                    _describe_intervals(baselines),
                ]
        if "matched_recall" in self.columns:
            sentences.append(describe_matched_recall(baselines[0]))
        return " ".join(sentences)


def select_defined_metrics(results: Sequence[Comparison]) -> list[str]:
    """Return the short table's metrics that are defined for any of `results`."""
    return select_shown_metrics(SUMMARY_HEADINGS, [result.metrics for result in results])


def format_signed(value: float | None) -> str:
    return "–" if value is None else f"{value:+z.2f}".replace("+0.00", "0.00")


def format_interval(interval: Interval | None) -> str:
    return (
        "–" if interval is None else f"[{format_signed(interval[0])}, {format_signed(interval[1])}]"
    )


def classify_change(result: Comparison, key: str) -> Literal["gain", "loss", "none"]:
    """Return the direction of a difference, or "none" if it is not significant."""
    p_value, difference = result.p_values.get(key), result.differences.get(key)
    if p_value is None or p_value >= SIGNIFICANCE or not difference:
        return "none"
    return "gain" if (difference > 0) == METRIC_SPECS[key].higher_is_better else "loss"


def format_p_value(p_value: float | None) -> str:
    return "–" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def describe_statistics(result: Comparison) -> str:
    """Return the sentences that say how marks, p-values and intervals are computed."""
    return f"{TEST_DESCRIPTION} {_describe_intervals([result])}"


def _describe_intervals(results: Sequence[Comparison]) -> str:
    counts = sorted({result.news_items for result in results})
    amount = f"{counts[0]:,}" + (f" to {counts[-1]:,}" if len(counts) > 1 else "")
    warning = ", too few for them to be trusted" if counts[0] < FEW_NEWS_ITEMS else ""
    if counts[0] < FEW_NEWS_ITEMS <= counts[-1]:
        warning += f" below {FEW_NEWS_ITEMS}"
    return f"Intervals are from a paired bootstrap over {amount} news items{warning}."


def flatten_setting(setting: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `fusion` section with dotted keys."""
    weights = {f"weights.{name}": weight for name, weight in setting["weights"].items()}
    others = {key: value for key, value in setting.items() if key != "weights"}
    return weights | {k: "+".join(v) if isinstance(v, list) else v for k, v in others.items()}


def describe_setting(setting: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in flatten_setting(setting).items()
        if value is not False
    )


def print_table(
    results: Sequence[Comparison],
    keys: Sequence[str],
    row_heading: str,
    headings: Mapping[str, str] = HEADINGS,
) -> None:
    titles = ["\n".join(f"{word:>6}" for word in headings[key].split()) for key in keys]
    table = _create_table(row_heading, [*titles, "Fixed", "Broken"])
    for column in table.columns[1:-2]:
        column.justify = "left"  # The values are padded, so the marks align.
    for result in results:
        marks = {key: MARKS[classify_change(result, key)] for key in keys}
        cells = [format_metric(result.metrics[key]).rjust(6) + marks[key] for key in keys]
        table.add_row(
            escape_controls(result.name), *cells, f"{result.fixed:,}", f"{result.broken:,}"
        )
    output = create_console()
    output.print("", table, "")
    if "matched_recall" in keys:
        output.print(describe_matched_recall(results[0]), soft_wrap=True)


def describe_matched_recall(baseline: Comparison) -> str:
    rate = format_metric(baseline.metrics["false_alarm_rate"])
    return f"Matched recall is the share of fakes caught at the first row's {rate}% false alarms."


def print_results(
    results: Sequence[Comparison],
    headline: Comparison,
    row_count: int,
    notes: Sequence[str],
    headings: Mapping[str, str] = SUMMARY_HEADINGS,
) -> None:
    baseline, keys = results[0], select_defined_metrics(results)
    print_table(results, keys, f"% of {row_count:,} rows", headings)
    names = map(escape_controls, (baseline.name, headline.name))
    detail = _create_table("", [*names, "Difference", f"{CONFIDENCE}% interval", "p"])
    for key in keys:
        values = format_metric(baseline.metrics[key]), format_metric(headline.metrics[key])
        change = format_signed(headline.differences[key]), format_interval(headline.intervals[key])
        detail.add_row(headings[key], *values, *change, format_p_value(headline.p_values.get(key)))
    output = create_console()
    output.print(detail, "")
    legend = (
        f"+ marks a gain and ! a loss against '{baseline.name}'. {describe_statistics(headline)}"
    )
    for note in (legend, *notes):
        output.print(escape_controls(note), soft_wrap=True)


def _create_table(row_heading: str, titles: Sequence[str]) -> Table:
    numbers = [Column(title, justify="right", no_wrap=True) for title in titles]
    first = Column(row_heading, overflow="fold")
    return Table(first, *numbers, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
