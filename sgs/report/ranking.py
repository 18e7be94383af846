"""Format verdicts, sorted by suspicion, for the terminal and for a CSV file."""

from collections.abc import Sequence

from sgs.base.store import Row
from sgs.base.text import escape_controls
from sgs.data.predictions import SYSTEMS, get_final_system
from sgs.report.verdict import Verdict


def format_ranking(ranked: Sequence[Verdict]) -> str:
    """Return a count of the flagged photos, and one line for each verdict in `ranked`."""
    flagged_count = sum(verdict.explanation.is_flagged for verdict in ranked)
    width = max(len(verdict.explanation.headline) for verdict in ranked)
    lines = [
        f"{flagged_count:,} of {len(ranked):,} photos are flagged. The most suspect is first.",
        f"Rank    Score  Flag  {'Verdict':<{width}}  Photo",
    ]
    for rank, verdict in enumerate(ranked, start=1):
        score, explanation = _get_final_score(verdict), verdict.explanation
        lines.append(
            f"{rank:>4}  {'–' if score is None else f'{score:z.3f}':>7}  "
            f"{'yes' if explanation.is_flagged else '':<4}  "
            f"{explanation.headline:<{width}}  {verdict['image']}"
        )
    return "\n".join(map(escape_controls, lines))


def build_ranking_rows(ranked: Sequence[Verdict]) -> list[Row]:
    """Return the rows of the CSV file. `flagged` is None for a photo that was not scored."""
    return [
        {
            "rank": rank,
            "image": verdict["image"],
            "text": verdict["text"],
            "flagged": None if verdict.error else verdict.explanation.is_flagged,
            "verdict": verdict.explanation.headline,
            "reason": escape_controls(verdict.explanation.reason),
            "not_checked": verdict.explanation.details.get("Not checked"),
            **{f"{system}_score": verdict[f"{system}_score"] for system in SYSTEMS},
            **{name: value for name, value in verdict.items() if name.startswith("cue_")},
        }
        for rank, verdict in enumerate(ranked, start=1)
    ]


def _get_final_score(row: Row) -> float | None:
    return None if row["error"] else row[f"{get_final_system(row)}_score"]
