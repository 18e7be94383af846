"""Classify a run's rows by the outcome of their final verdict, and sort them by its score."""

from collections.abc import Iterable
from itertools import chain, zip_longest

import numpy as np

from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray, IndexArray

DEFINITIONS = {
    "Fixed": "the detector alone is wrong, and the fused verdict is right",
    "Broken": "the detector alone is right, and the fused verdict is wrong",
    "Still wrong": "both the detector alone and the fused verdict are wrong",
    "Missed": "a fake that the final verdict does not flag",
    "False alarm": "a pristine pair that the final verdict flags",
    "Right": "the final verdict is right, and fusion did not change it",
    "Flagged": "an unlabelled row that is flagged",
    "Not flagged": "an unlabelled row that is not flagged",
    "Error": "a row that could not be scored",
}


def classify_outcomes(evaluation: Evaluation) -> dict[str, BoolArray]:
    """Return a row mask (N,) for each outcome in DEFINITIONS.

    A row that is Broken or Still wrong is also Missed or a False alarm. No other masks overlap.
    """
    row_metrics, final = evaluation.row_metrics, evaluation.row_metrics[evaluation.final_system]
    is_fused = {"hammer", "fused"} <= row_metrics.keys()
    is_fake, is_right = final.fake, final.flags == final.fake
    was_right = row_metrics["hammer"].flags == is_fake if is_fused else is_right
    labelled = {
        "Fixed": is_right & ~was_right,
        "Broken": was_right & ~is_right,
        "Still wrong": ~is_right & ~was_right & np.bool_(is_fused),
        "Missed": ~is_right & is_fake,
        "False alarm": ~is_right & ~is_fake,
        "Right": is_right & was_right,
    }
    is_unlabelled = evaluation.is_scored & ~evaluation.is_in_metrics
    return {
        **{name: rows & evaluation.is_in_metrics for name, rows in labelled.items()},
        "Flagged": is_unlabelled & final.flags,
        "Not flagged": is_unlabelled & ~final.flags,
        "Error": ~evaluation.is_scored,
    }


def sort_by_suspicion(evaluation: Evaluation) -> IndexArray:
    """Return all row indices by descending final score, then abstentions, then unscored rows."""
    final = evaluation.row_metrics[evaluation.final_system]
    tie_breakers = evaluation.row_metrics.get("scene", final).scores
    return np.lexsort((-tie_breakers, -final.scores, ~evaluation.is_scored))  # NaN sorts last.


def sort_by_confidence(evaluation: Evaluation, indices: IndexArray) -> list[int]:
    """Return `indices` with the most confident final verdicts first, and abstentions last.

    Flagged rows, by descending score, alternate with unflagged rows, by ascending score.
    """
    final = evaluation.row_metrics[evaluation.final_system]
    indices = indices[np.argsort(final.scores[indices], kind="stable")]
    is_flagged, has_score = final.flags[indices], ~np.isnan(final.scores[indices])
    flagged, unflagged = indices[is_flagged & has_score][::-1], indices[~is_flagged & has_score]
    return [
        *interleave_queues([flagged.tolist(), unflagged.tolist()]),
        *indices[~has_score].tolist(),
    ]


def interleave_queues(queues: Iterable[Iterable[int]]) -> list[int]:
    """Merge `queues` of row indices round-robin."""
    return [index for index in chain.from_iterable(zip_longest(*queues)) if index is not None]
