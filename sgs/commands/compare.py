"""`ablate --compare`: compare finished runs on the same records, from their predictions alone."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.base.text import escape_controls
from sgs.data.groups import assign_groups
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.specs import HEADINGS, SUMMARY_HEADINGS
from sgs.evaluation.results.reading import find_predictions_file
from sgs.evaluation.results.stored_grades import StoredRun
from sgs.report.table_files import write_paper_table, write_results
from sgs.report.tables import print_results

WORD_HEADINGS = {"Precision_tok": "Word P", "Recall_tok": "Word R", "F1_tok": "Word F1"}


def run_comparison(arguments: Sequence[str], output_dir: Path, log_num: str | None) -> int:
    paths = parse_named_runs(arguments)
    results, row_count, notes, counts_words = compare_runs(paths)
    hashes = [(name, hash_file(path)) for name, path in paths.items()]
    directory = output_dir / (log_num or f"compare-{hash_values(hashes)[:8]}") / "comparison"
    headings = {**HEADINGS, **SUMMARY_HEADINGS, **(WORD_HEADINGS if counts_words else {})}
    write_results(directory, results, row_count, notes, headings)
    write_paper_table(directory / "table_runs", results, row_count, notes, headings=headings)
    print_results(results, results[-1], row_count, notes, headings)
    print(escape_controls(f"Results: {directory}"))
    return 0


def parse_named_runs(arguments: Sequence[str]) -> dict[str, Path]:
    """Return the predictions files by name. An argument is `NAME=RUN`, or a run's path."""
    if len(arguments) < 2:
        raise InputError("--compare needs a baseline and at least one other run.")
    paths = {}
    for index, argument in enumerate(arguments):
        name, _, path = argument.partition("=")
        if not path or Path(argument).exists():
            name, path = (
                f"Run {string.ascii_uppercase[index] if index < 26 else index + 1}",
                argument,
            )
        if name in paths:
            raise InputError(f"--compare has two runs named {name!r}. Rename one: NAME=RUN.")
        paths[name] = find_predictions_file(path)
    return paths


def compare_runs(paths: Mapping[str, Path]) -> tuple[list[Comparison], int, list[str], bool]:
    """Return the results against the first run, the row count, notes, and whether words count."""
    runs = {name: StoredRun.read(path) for name, path in paths.items()}
    (first_name, first), *others = runs.items()
    for name, run in others:
        start = f"{paths[first_name]} and {paths[name]} are not runs on the same records"
        if not np.array_equal(first.keys, run.keys):
            raise InputError(
                f"{start} ({len(first.keys):,} and {len(run.keys):,} rows): their ids, images, "
                "captions and labels must agree."
            )
        if not _have_same_images(first, run):
            raise InputError(f"{start}: their images have equal names but different content.")
    kept = np.logical_and.reduce([run.is_graded for run in runs.values()])
    if not kept.any():
        raise InputError("No row is labelled and scored in every run: there is nothing to compare.")
    systems = {name: run.grades.select(kept) for name, run in runs.items()}
    notes = [f"{name} is the `{run.system}` output in {paths[name]}." for name, run in runs.items()]
    if counts_words := not all(run.has_token_counts for run in runs.values()):
        systems = {n: replace(systems[n], pieces=run.word_counts[kept]) for n, run in runs.items()}
        notes.append(
            "A run has no token counts, so the text columns count whitespace words. Run `sgs test` "
            "again for token F1."
        )
    elif len({int(g.pieces.sum()) for g in systems.values() if "tokens" in g.provided}) > 1:
        notes.append("The detectors have different tokenizers; each is graded on its own tokens.")
    if not kept.all():
        notes.append(
            f"{(~kept).sum():,} rows are unlabelled, or errors in a run, and are left out."
        )
    hashes = max((run.image_hashes[kept].tolist() for run in runs.values()), key=any)
    ids = [row_id.decode() for row_id in first.ids[kept].tolist()]
    groups = assign_groups(ids, [value.decode() or None for value in hashes])
    return compare_systems(systems, groups), int(kept.sum()), notes, counts_words


def _have_same_images(first: StoredRun, second: StoredRun) -> bool:
    if (is_known := (first.image_hashes != b"") & (second.image_hashes != b"")).any():
        return np.array_equal(first.image_hashes[is_known], second.image_hashes[is_known])
    # `image_sha256` is optional. The metrics file hashes all the images, in row order.
    hashes = {run.metrics.get("hashes", {}).get("images") for run in (first, second)} - {None}
    return len(hashes) < 2 or not np.array_equal(first.row_indices, second.row_indices)
