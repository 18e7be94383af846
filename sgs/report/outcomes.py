"""Classify rows by how their final verdict compares with the label and with the detector's."""

import numpy as np

from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray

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
    """Return the rows of each outcome in DEFINITIONS.

    A row that is Broken or Still wrong is also Missed or a False alarm; no others overlap.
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
