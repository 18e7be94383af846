"""Classify rows by how their final verdict compares with the label and with the detector's."""

import numpy as np

from sgs.fusion.arrays import BoolArray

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


def classify_outcomes(
    *,
    is_fake: BoolArray,
    is_labelled: BoolArray,
    has_error: BoolArray,
    flags: BoolArray,
    detector_flags: BoolArray | None,
) -> dict[str, BoolArray]:
    """Return the rows of each outcome. `detector_flags` is None unless `flags` are fused ones.

    A row that is Broken or Still wrong is also Missed or a False alarm; no others overlap.
    """
    is_right = flags == is_fake
    was_right = is_right if detector_flags is None else detector_flags == is_fake
    labelled = {
        "Fixed": is_right & ~was_right,
        "Broken": was_right & ~is_right,
        "Still wrong": ~is_right & ~was_right & np.bool_(detector_flags is not None),
        "Missed": ~is_right & is_fake,
        "False alarm": ~is_right & ~is_fake,
        "Right": is_right & was_right,
    }
    is_unlabelled = ~is_labelled & ~has_error
    return {
        **{name: rows & is_labelled & ~has_error for name, rows in labelled.items()},
        "Flagged": is_unlabelled & flags,
        "Not flagged": is_unlabelled & ~flags,
        "Error": has_error,
    }
