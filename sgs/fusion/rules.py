"""The built-in fusion rules. docs/fusion.md gives their formulas."""

import numpy as np

from sgs.fusion.outputs import BoolArray, Float32Array, Float64Array
from sgs.fusion.rule import FusionInput, FusionRule, add_odds


class GatedRule(FusionRule):
    """Changes only the rows that the scene score flags."""

    def find_affected_rows(self, excess: Float64Array) -> BoolArray:
        return excess > 0

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        rows = np.flatnonzero(inputs.excess > 0)
        return add_odds(inputs.base.binary_logits, rows, inputs.log_odds[rows])


class SumRule(FusionRule):
    """Adds the weighted scene score to the detector's log-odds."""

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        weight = inputs.setting.config.binary_weight
        return inputs.build_logits(inputs.margins + weight * inputs.scores)


class MaxRule(FusionRule):
    """Takes the larger of the detector's and the scene's probabilities of a fake."""

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        log_odds = inputs.log_odds
        return inputs.build_logits(np.where(log_odds > inputs.margins, log_odds, np.nan))


class ProductRule(FusionRule):
    """Multiplies the detector's and the scene's probabilities of a pristine row (noisy OR)."""

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        # For odds a and b, the fused odds are a + b * (1 + a).
        margins = inputs.margins
        return inputs.build_logits(_add_logs(margins, inputs.log_odds + _add_logs(margins, 0)))


class LogisticRule(FusionRule):
    """A logistic regression on the detector's log-odds and the cues, fitted on tuning rows."""

    def fuse_binary_logits(self, inputs: FusionInput) -> Float32Array:
        margins, model = inputs.margins, inputs.setting.model
        assert model is not None
        fitted = model.predict_margins(margins, inputs.scene.cues, inputs.evidence)
        return inputs.build_logits(fitted + (1 - inputs.strength) * (margins - fitted))


def _add_logs(first: Float64Array, second: Float64Array | float) -> Float64Array:
    """Return `np.logaddexp`, which is not vectorized, and warns on NaN."""
    total: Float64Array = np.maximum(first, second) + np.log1p(np.exp(-np.abs(first - second)))
    return total
