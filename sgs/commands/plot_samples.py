"""Draw rows of a finished run as a grid for a paper. No model is loaded."""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgs.base.errors import InputError
from sgs.base.text import escape_controls
from sgs.data.images import decode_record_image
from sgs.data.masks import unpack_mask
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.restoring import get_output_directory, restore_rows
from sgs.report.explanation import ExplanationContext, explain_row, format_class
from sgs.report.figure_files import FIGURE_SUFFIXES, check_figure_paths, save_figure
from sgs.report.outcomes import classify_outcomes, sort_by_confidence
from sgs.report.overlay import draw_mask_overlay, shrink_image
from sgs.report.samples_plot import MIN_PANEL_WIDTH, Panel, compute_panel_width, draw_samples_figure

OUTCOMES = ("fixed", "broken", "still_wrong", "missed", "false_alarm", "right", "flagged")
MAX_PANELS = 64
DEFAULT_COLUMNS = 4
COLUMN_INCHES, MIN_DEFAULT_INCHES, MAX_INCHES = 1.75, 3.25, 30
OVERLAY_SIZE = (1000, 1000)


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
    parser.add_argument(
        "--most_confident",
        action="store_true",
        help="take each outcome's most confident rows, not a random sample",
    )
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
    if args.most_confident and args.rows:
        raise InputError("--most_confident selects rows, so it needs --outcome and not --rows.")
    evaluation = Evaluation.load(args.run)
    row_numbers = args.rows or select_outcome_rows(
        evaluation, args.outcome, args.count, args.seed, most_confident=args.most_confident
    )
    run_plot_samples(
        evaluation,
        row_numbers,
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
    """Parse a comma-separated list of OUTCOMES into their display names."""
    names = [re.sub("[ -]", "_", part.strip().lower()) for part in text.split(",")]
    if not set(names) <= set(OUTCOMES):
        raise argparse.ArgumentTypeError(f"expected any of {', '.join(OUTCOMES)}, not {text!r}")
    return [name.replace("_", " ").capitalize() for name in names]


def select_outcome_rows(
    run: Evaluation, outcomes: Sequence[str], count: int, seed: int, *, most_confident: bool
) -> list[int]:
    """Return the `row` values of up to `count` rows of each outcome, without duplicates."""
    if count < 1 or seed < 0:
        raise InputError(f"--count must be positive and --seed not negative; got {count}, {seed}.")
    groups, random = classify_outcomes(run), np.random.default_rng(seed)
    indices: list[int] = []
    for name in outcomes:
        candidates = np.setdiff1d(np.flatnonzero(groups[name]), indices)
        if most_confident:
            indices += sort_by_confidence(run, candidates)[:count]
        else:
            indices += sorted(random.permutation(candidates)[:count].tolist())
    if empty := [name.lower() for name in outcomes if not groups[name].any()]:
        totals = (f"{rows.sum():,} {name.lower()}" for name, rows in groups.items() if rows.any())
        message = f"No row has the outcome {' or '.join(empty)}. The run has {', '.join(totals)}."
        if not indices:
            raise InputError(message)
        print(message, file=sys.stderr)
    return [run.columns["row"][index] for index in indices]


def run_plot_samples(
    run: Evaluation,
    row_numbers: Sequence[int],
    path: Path,
    *,
    column_count: int | None,
    width_inches: float | None,
    data_root: Path | None,
    overwrite: bool,
) -> None:
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"--out must end in one of {', '.join(FIGURE_SUFFIXES)}; got {path}.")
    indices = _find_row_indices(run, row_numbers)
    layout = _resolve_layout(len(indices), column_count, width_inches)
    shown = restore_rows(run, indices, data_root)
    check_figure_paths([path], (str(r.source) for r in shown.records), "--out", overwrite)
    context, groups = ExplanationContext.from_evaluation(shown), classify_outcomes(run)
    panels, missing_mask_count = [], 0
    for index, record, subject in zip(indices, shown.records, shown.subjects, strict=True):
        row = run.get_row(index)
        missing_mask_count += subject is None and row["subject_box"] is not None
        title = next(name for name, rows in groups.items() if rows[index])
        title += f": {format_class(row['fake_cls'])}" if row["fake_cls"] else ""
        image = shrink_image(decode_record_image(record).image, OVERLAY_SIZE)
        overlay = draw_mask_overlay(image, unpack_mask(subject))
        panels.append(Panel(title, explain_row(row, context), overlay, subject is not None))
    if missing_mask_count:
        directory = get_output_directory(run)
        message = (
            f"The masks of {missing_mask_count} rows are not stored under {directory}, "
            "so they are not drawn. Running `sgs test` again stores them."
        )
        print(escape_controls(message), file=sys.stderr)
    save_figure(draw_samples_figure(panels, *layout), path)
    print(escape_controls(f"Saved rows {','.join(map(str, row_numbers))} to {path}"))


def _find_row_indices(run: Evaluation, row_numbers: Sequence[int]) -> list[int]:
    if len(row_numbers) > MAX_PANELS:
        raise InputError(f"A figure has at most {MAX_PANELS} panels; got {len(row_numbers)} rows.")
    indices = {number: index for index, number in enumerate(run.columns["row"])}
    for number in row_numbers:
        if number not in indices:
            raise InputError(f"There is no row {number}; the run has rows 0 to {max(indices)}.")
        if error := run.errors.get(indices[number]):
            raise InputError(f"Row {number} was not scored: {error}")
    return [indices[number] for number in row_numbers]


def _resolve_layout(
    panel_count: int, column_count: int | None, width_inches: float | None
) -> tuple[int, float]:
    if column_count is None:
        column_count = math.ceil(panel_count / math.ceil(panel_count / DEFAULT_COLUMNS))
    if not 1 <= column_count <= MAX_PANELS:
        raise InputError(f"--columns must be from 1 to {MAX_PANELS}; got {column_count}.")
    if width_inches is None:
        width_inches = min(max(COLUMN_INCHES * column_count, MIN_DEFAULT_INCHES), MAX_INCHES)
    if not 0 < width_inches <= MAX_INCHES:
        raise InputError(f"--width must be above 0 and at most {MAX_INCHES}; got {width_inches:g}.")
    if compute_panel_width(width_inches, column_count) < MIN_PANEL_WIDTH:
        raise InputError(
            f"{column_count} columns do not fit in {width_inches:g} inches. Lower --columns or "
            "raise --width."
        )
    return column_count, width_inches
