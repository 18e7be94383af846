"""The `plot_samples` command: select rows of a finished run, and draw them."""

import math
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
from sgs.report.outcomes import classify_outcomes
from sgs.report.overlay import draw_mask_overlay, shrink_image
from sgs.report.samples_plot import MIN_PANEL_WIDTH, Panel, compute_panel_width, draw_samples_figure

MAX_PANELS = 64
DEFAULT_COLUMNS = 4
COLUMN_INCHES, MIN_DEFAULT_INCHES, MAX_INCHES = 1.75, 3.25, 30
OVERLAY_SIZE = (1000, 1000)


def sample_outcome_rows(
    run: Evaluation, outcomes: Sequence[str], count: int, seed: int
) -> list[int]:
    """Sample up to `count` rows of each outcome, without repeating a row."""
    if count < 1 or seed < 0:
        raise InputError(f"--count must be positive and --seed not negative; got {count}, {seed}.")
    groups, random = classify_outcomes(run), np.random.default_rng(seed)
    indices: list[int] = []
    for name in outcomes:
        candidates = np.setdiff1d(np.flatnonzero(groups[name]), indices)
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
