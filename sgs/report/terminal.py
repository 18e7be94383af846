"""The table that ends a run."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sgs.base.text import escape_controls

COLUMNS = {"hammer": "HAMMER", "scene": "Scene alone", "fused": "Fused", "published": "Published"}
SECTIONS: tuple[Mapping[str, str], ...] = (
    {
        "AUC_cls": "AUC",
        "EER_cls": "EER",
        "ACC_cls": "Accuracy",
        "scene_recall": "Scene mismatches caught",
        "false_alarm_rate": "False alarms on pristine",
    },
    {"MAP": "Types: mAP", "CF1": "Types: CF1", "OF1": "Types: OF1"},
    {
        "IOU_score": "Box: mean IoU",
        "IOU_ACC_50": "Box: IoU above 0.5",
        "IOU_ACC_75": "Box: IoU above 0.75",
        "IOU_boxed": "Box: IoU on rows with one",
        "ACC_no_box": "Box: rightly none",
    },
    {"Precision_tok": "Tokens: precision", "Recall_tok": "Tokens: recall", "F1_tok": "Tokens: F1"},
)


def create_console() -> Console:
    """Return a console that shows text as it is, with no markup."""
    return Console(markup=False, emoji=False, highlight=False)


def format_metric(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def get_system_names(summary: Mapping[str, Any]) -> dict[str, str]:
    """Every base detector is stored as `hammer`, and shown under its own name."""
    return {**COLUMNS, "hammer": summary["detector"] or COLUMNS["hammer"]}


def print_summary(summary: Mapping[str, Any]) -> None:
    rows = summary["rows"]
    shown = [system for system in COLUMNS if summary[system]]
    table = Table(f"% of {rows['in_metrics']:,} rows", box=box.SIMPLE_HEAD)
    for system in shown:
        table.add_column(get_system_names(summary)[system], justify="right")
    table.add_column("Rows", justify="right")
    for section in SECTIONS:
        kept = [key for key in section if any(summary[s].get(key) is not None for s in shown)]
        # A detection rate is never shown without its false alarms, even where those are unknown.
        if "scene_recall" in kept and "false_alarm_rate" not in kept:
            kept.append("false_alarm_rate")
        for key in kept:
            figures = [format_metric(summary[system].get(key)) for system in shown]
            table.add_row(section[key], *figures, f"{rows['by_metric'][key]:,}")
        if kept and section is not SECTIONS[-1]:
            table.add_section()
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
