"""Print a run's summary table and notes."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sgs.base.text import escape_controls
from sgs.evaluation.metrics.specs import METRIC_SPECS, select_shown_metrics

COLUMNS = {"hammer": "HAMMER", "scene": "Scene alone", "fused": "Fused", "published": "Published"}


def create_console() -> Console:
    """Return a console that prints text literally, with no markup."""
    return Console(markup=False, emoji=False, highlight=False)


def format_metric(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def get_system_names(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return each system's display name. `hammer` is the key of any base detector."""
    return {**COLUMNS, "hammer": summary["detector"] or COLUMNS["hammer"]}


def group_summary_metrics(summary: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the labels of the metrics that a run's summary shows, with one group an output."""
    labels = {name: spec.label for name, spec in METRIC_SPECS.items() if spec.label}
    names = select_shown_metrics(labels, [summary[system] for system in COLUMNS if summary[system]])
    groups = groupby(names, lambda name: METRIC_SPECS[name].output)
    return [{name: labels[name] for name in group} for _, group in groups]


def print_summary(summary: Mapping[str, Any]) -> None:
    rows = summary["rows"]
    shown = [system for system in COLUMNS if summary[system]]
    table = Table(f"% of {rows['in_metrics']:,} rows", box=box.SIMPLE_HEAD)
    for system in shown:
        table.add_column(get_system_names(summary)[system], justify="right")
    table.add_column("Rows", justify="right")
    for section in group_summary_metrics(summary):
        table.add_section()
        for key, label in section.items():
            figures = [format_metric(summary[system].get(key)) for system in shown]
            table.add_row(label, *figures, f"{rows['by_metric'][key]:,}")
    notes = list(summary["notes"])
    if summary["abstained"] is not None:
        notes.insert(0, f"The scene score abstained on {summary['abstained']:.1f}% of the rows.")
    if rows["unlabelled"]:
        notes.append(f"{rows['unlabelled']:,} unlabelled rows have predictions, but no metrics.")
    output = create_console()
    if table.row_count:
        output.print(table)
    for note in notes:
        output.print(escape_controls(note), soft_wrap=True)
