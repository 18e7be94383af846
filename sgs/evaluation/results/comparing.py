"""Compare the outputs of finished runs on the same records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.data.predictions import RECORD_FIELDS
from sgs.data.record import Record
from sgs.data.slices import OUTLET, TYPE, check_slice_counts
from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.results.column_metrics import count_word_outcomes
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.slices import PairedRows, SliceComparison
from sgs.fusion.outputs import BoolArray, IndexArray

OUTPUT_NAMES = {"hammer": "detector", "scene": "scene", "fused": "fused"}  # By system.


class RunOutput(NamedTuple):
    path: Path  # A predictions file.
    system: str | None = None  # One of SYSTEMS; by default, the most complete one.


class RunComparison(NamedTuple):
    results: list[Comparison]  # Against the first run.
    row_count: int
    notes: list[str]
    counts_words: bool  # Whether the token metrics count whitespace words instead.
    slices: Mapping[str, Mapping[str, SliceComparison]]  # By column, then by value.


@dataclass(frozen=True)
class _ComparedRows:
    """The part of an `Evaluation` that a comparison keeps, so that many runs fit in memory.

    The arrays have one entry a row, in the order of `keys`.
    """

    system: str
    images_hash: str | None  # Of all the images, in row order.
    has_token_counts: bool
    keys: NDArray[Any]  # Hashes of the records' fields.
    order: IndexArray  # Each row's index in the run.
    image_hashes: NDArray[Any]  # Empty where the file has none.
    is_in_metrics: BoolArray
    row_metrics: RowMetrics
    word_counts: IndexArray

    @classmethod
    def build(cls, run: Evaluation, system: str) -> Self:
        columns = run.columns
        if system not in run.row_metrics:
            raise InputError(
                f"{run.path} has no `{OUTPUT_NAMES[system]}` output on every row. It has: "
                f"{', '.join(OUTPUT_NAMES[name] for name in run.row_metrics)}."
            )
        fields = zip(*(columns[name] for name in RECORD_FIELDS), strict=True)
        keys = np.array([hash_values(*map(str, values)) for values in fields], "S")
        hashes = np.array([value or "" for value in run.image_hashes], "S")
        order, row_metrics = np.lexsort((hashes, keys)), run.row_metrics[system]
        return cls(
            system,
            run.provenance.hashes.get("images"),
            f"{system}_token_counts" in columns or "tokens" not in row_metrics.provided,
            keys[order],
            order,
            hashes[order],
            run.is_in_metrics[order],
            row_metrics.select(order),
            count_word_outcomes(columns, run.records, system)[order],
        )


def compare_runs(outputs: Mapping[str, RunOutput], columns: Sequence[str] = ()) -> RunComparison:
    """Compare each output with the first, on the rows that are labelled and scored in all runs.

    The comparison is repeated on each slice of `columns`, which one of the runs must have stored.
    """
    runs, records = {}, list[Record]()
    paths = {name: output.path for name, output in outputs.items()}
    for name, (path, system) in outputs.items():
        evaluation = Evaluation.load(path)
        runs[name] = _ComparedRows.build(evaluation, system or evaluation.final_system)
        if not _has_columns(records, columns):
            records = [evaluation.records[index] for index in runs[name].order.tolist()]
        del evaluation  # Before the next run is loaded.
    (first_name, first), *others = runs.items()
    for name, run in others:
        prefix = f"{paths[first_name]} and {paths[name]} are not runs on the same records"
        if not np.array_equal(first.keys, run.keys):
            raise InputError(
                f"{prefix} ({len(first.keys):,} and {len(run.keys):,} rows): their ids, images, "
                "captions and labels must agree."
            )
        if not _have_same_images(first, run):
            raise InputError(f"{prefix}: their images have equal names but different content.")
    kept = np.logical_and.reduce([run.is_in_metrics for run in runs.values()])
    if not kept.any():
        raise InputError("No row is labelled and scored in every run: there is nothing to compare.")
    if not _has_columns(records, columns):
        raise InputError(
            f"No run has stored the columns {', '.join(columns)}. Run `sgs test --slices "
            f"{','.join(columns)}` for one of them."
        )
    check_slice_counts(records, columns)
    systems = {name: run.row_metrics for name, run in runs.items()}
    notes = [
        f"{name} is the `{OUTPUT_NAMES[run.system]}` output in {paths[name]}."
        for name, run in runs.items()
    ]
    if counts_words := not all(run.has_token_counts for run in runs.values()):
        systems = {n: replace(systems[n], pieces=run.word_counts) for n, run in runs.items()}
        notes.append(
            "A run has no token counts, so the text columns count whitespace words. Run `sgs test` "
            "again for token F1."
        )
    elif len({int(s.pieces[kept].sum()) for s in systems.values() if "tokens" in s.provided}) > 1:
        notes.append("The detectors have different tokenizers; each is measured on its own tokens.")
    if not kept.all():
        notes.append(
            f"{(~kept).sum():,} rows are unlabelled, or errors in a run, and are left out."
        )
    hashes = max((run.image_hashes.tolist() for run in runs.values()), key=any)
    paired = PairedRows(systems, records, list(map(bytes.decode, hashes)))
    results, slices = paired.compare_rows(kept), paired.compare_slices(columns, kept)
    return RunComparison(results, int(kept.sum()), notes, counts_words, slices)


def _has_columns(records: Sequence[Record], columns: Sequence[str]) -> bool:
    return bool(records) and {TYPE, OUTLET, *(records[0].slice_values or ())}.issuperset(columns)


def _have_same_images(first: _ComparedRows, second: _ComparedRows) -> bool:
    if (is_known := (first.image_hashes != b"") & (second.image_hashes != b"")).any():
        return np.array_equal(first.image_hashes[is_known], second.image_hashes[is_known])
    hashes = {first.images_hash, second.images_hash} - {None}
    return len(hashes) < 2 or not np.array_equal(first.order, second.order)
