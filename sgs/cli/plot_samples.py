"""Draw rows of a finished run as a grid for a paper. No model is loaded."""

import argparse
import re
from pathlib import Path

OUTCOMES = ("fixed", "broken", "still_wrong", "missed", "false_alarm", "right", "flagged")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run", type=Path, required=True, help="OUTPUT_DIR/LOG_NUM, or a predictions file"
    )
    selection = parser.add_mutually_exclusive_group(required=True)
    selection.add_argument(
        "--rows", type=_parse_rows, help="`row` values from the predictions, such as 0,1,5"
    )
    selection.add_argument(
        "--outcome",
        type=_parse_outcomes,
        help=f"one or more of these, separated by commas: {', '.join(OUTCOMES)}",
    )
    parser.add_argument("--count", type=int, default=4, help="rows of each outcome (default: 4)")
    parser.add_argument("--seed", type=int, default=0, help="for sampling rows (default: 0)")
    parser.add_argument(
        "--out", type=Path, required=True, help="a .pdf, .svg, .png or .jpg file to write"
    )
    parser.add_argument("--columns", type=int, help="panels in a row (default: up to 4)")
    parser.add_argument(
        "--width", type=float, help="in inches (default: 1.75 for each column, at least 3.25)"
    )
    parser.add_argument("--data_root", type=Path, help="where the images are, if they have moved")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace other files")


def run(args: argparse.Namespace) -> int:
    from sgs.commands.plot_samples import run_plot_samples, sample_outcome_rows
    from sgs.evaluation.results.evaluation import Evaluation

    stored_run = Evaluation.load(args.run)
    indices = args.rows or sample_outcome_rows(stored_run, args.outcome, args.count, args.seed)
    run_plot_samples(
        stored_run,
        indices,
        args.out,
        column_count=args.columns,
        width_inches=args.width,
        data_root=args.data_root,
        overwrite=args.overwrite,
    )
    return 0


def _parse_rows(text: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*", text):
        raise argparse.ArgumentTypeError(f"expected indices such as 0,1,5, not {text!r}")
    return [int(part) for part in text.split(",")]


def _parse_outcomes(text: str) -> list[str]:
    """Return the outcomes' display names."""
    names = [re.sub("[ -]", "_", part.strip().lower()) for part in text.split(",")]
    if not set(names) <= set(OUTCOMES):
        raise argparse.ArgumentTypeError(f"expected any of {', '.join(OUTCOMES)}, not {text!r}")
    return [name.replace("_", " ").capitalize() for name in names]
