"""Compare the final outputs of finished runs on the same records."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.data.groups import assign_record_groups
from sgs.data.predictions import RECORD_FIELDS
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.results.column_metrics import count_word_outcomes
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray, IndexArray


class RunComparison(NamedTuple):
    results: list[Comparison]  # Against the first run.
    row_count: int
    notes: list[str]
    counts_words: bool  # Whether the token metrics count whitespace words instead.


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
    def build(cls, run: Evaluation) -> Self:
        columns, system = run.columns, run.final_system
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


def compare_runs(paths: Mapping[str, Path]) -> RunComparison:
    """Compare each predictions file with the first, on the rows that all of them grade."""
    runs = {}
    for name, path in paths.items():
        evaluation = Evaluation.load(path)
        runs[name] = _ComparedRows.build(evaluation)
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
    systems = {name: run.row_metrics.select(kept) for name, run in runs.items()}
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
    groups = assign_record_groups(list(compress(records, kept)), list(map(bytes.decode, hashes)))
    return RunComparison(compare_systems(systems, groups), int(kept.sum()), notes, counts_words)


def _have_same_images(first: _ComparedRows, second: _ComparedRows) -> bool:
    if (is_known := (first.image_hashes != b"") & (second.image_hashes != b"")).any():
        return np.array_equal(first.image_hashes[is_known], second.image_hashes[is_known])
    hashes = {first.images_hash, second.images_hash} - {None}
    return len(hashes) < 2 or not np.array_equal(first.order, second.order)
