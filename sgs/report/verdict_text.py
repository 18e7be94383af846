"""An explanation as terminal text."""

from sgs.base.store import Row
from sgs.base.text import escape_controls
from sgs.report.explanation import CUE_LEGEND, Explanation
from sgs.scoring.cue_specs import SIMILARITY_LABELS

LEGEND = f"{CUE_LEGEND}\nA higher region score means more agreement, or a more plausible backdrop."


def describe_verdict(row: Row, explanation: Explanation) -> str:
    if row["error"]:
        lines = [("Error", row["error"])]
    else:
        findings = [*explanation.scores, *explanation.cues]
        similarities = [
            f"{name} {row[key]:.3f}"
            for key, name in SIMILARITY_LABELS.items()
            if row.get(key) is not None
        ]
        lines = [
            ("Caption", row["text"]),
            ("Verdict", f"{explanation.headline}. {explanation.reason}"),
            *((f.label, f"{f.format_value():<7} {f.comment}") for f in findings),
            *explanation.details.items(),
            ("Region scores", ", ".join(similarities)),
        ]
    width = max(len(label) for label, _ in lines) + 2
    formatted = (f"  {label + ':':<{width}}{text}" for label, text in lines if text)
    return "\n".join(map(escape_controls, (row["image"] or "Image in memory", *formatted)))
