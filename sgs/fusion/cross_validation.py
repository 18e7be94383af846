"""Fit the `logistic` rule on labelled rows, and predict its flags out of sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sgs.fusion.calibration import Calibration
from sgs.fusion.logistic import Columns, LogisticModel, fit_logistic_model
from sgs.fusion.outputs import BoolArray, Float64Array, IndexArray

FOLD_COUNT = 5


@dataclass(frozen=True)
class LabelledRows:
    """The inputs of the rule and the labels, for N rows."""

    margins: Float64Array  # The detector's log-odds of a fake.
    cues: Columns  # The raw values of the cues that have a weight.
    is_fake: BoolArray

    def select(self, rows: BoolArray) -> Self:
        cues = {name: values[rows] for name, values in self.cues.items()}
        return type(self)(self.margins[rows], cues, self.is_fake[rows])

    def fit_rule(self, calibration: Calibration) -> LogisticModel:
        """Fit the rule's coefficients. The result names no detector and no calibration file."""
        evidence = self._compute_evidence(calibration)
        inputs = list(self.cues), self.margins, self.cues, evidence, self.is_fake
        return fit_logistic_model(*inputs, detector="", calibration=None)

    def predict_flags(self, model: LogisticModel, calibration: Calibration) -> BoolArray:
        """Return the rule's flags. A row on which every cue abstains has the detector's flag."""
        evidence = self._compute_evidence(calibration)
        abstains = np.isnan(calibration.combine_evidence(evidence, calibration.weights))
        margins = model.predict_margins(self.margins, self.cues, evidence)
        return np.where(abstains, self.margins, margins) > 0

    def _compute_evidence(self, calibration: Calibration) -> Columns:
        return {name: calibration.compute_evidence(name, cue) for name, cue in self.cues.items()}


def assign_folds(groups: IndexArray, fold_count: int = FOLD_COUNT, seed: int = 0) -> IndexArray:
    """Return each row's fold, from 0 to `fold_count` - 1. The rows of a group share a fold."""
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % fold_count
