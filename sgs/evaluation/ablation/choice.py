"""Choose a setting by an objective, under a cap on false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgs.base.errors import InputError
from sgs.evaluation.ablation.config import Ablation
from sgs.evaluation.metrics.specs import METRIC_SPECS
from sgs.evaluation.metrics.values import Metrics
from sgs.fusion.outputs import BoolArray, Float64Array, IndexArray

TIE_DECIMALS = 9


@dataclass(frozen=True)
class Ranking:
    """One entry a setting, in percent. The first setting is the baseline."""

    terms: Sequence[str]  # The objective's metrics that these rows define.
    objective: Float64Array
    false_alarms: Float64Array  # NaN where there is no pristine row.
    cap: float

    @classmethod
    def build(cls, metrics: Sequence[Metrics], config: Ablation) -> Self:
        columns = {name: get_metric_column(metrics, name) for name in config.objective}
        # A detector with no boxes or words would lose to any setting that supplies some.
        comparable = {name for name in columns if metrics[0][name] is not None}
        if comparable and metrics[0].get("Recall_tok") is not None:
            comparable.add("Precision_tok")
        # Undefined for one setting alone, as precision is when nothing is marked, counts as 0.
        terms = {
            name: np.nan_to_num(values) if METRIC_SPECS[name].higher_is_better else 100 - values
            for name, values in columns.items()
            if not np.isnan(values).all() and (name in comparable or not comparable)
        }
        objective = np.mean([*terms.values()], axis=0) if terms else np.full(len(metrics), np.nan)
        false_alarms = get_metric_column(metrics, "false_alarm_rate")
        cap = min(
            false_alarms[0] + 100 * config.max_added_false_alarms, 100 * config.max_false_alarms
        )
        return cls(list(terms), objective, false_alarms, cap)

    @property
    def allowed(self) -> BoolArray:
        return (self.false_alarms - self.cap).round(TIE_DECIMALS) <= 0

    def find_best(self, start: int = 0) -> int:
        """Return the best setting from `start` on: with none allowed, that of fewest false alarms.

        Ties go to fewer false alarms, and then to the earlier setting.
        """
        merit = np.where(self.allowed, self.objective.round(TIE_DECIMALS), -np.inf)
        return start + int(np.lexsort((self.false_alarms[start:], -merit[start:]))[0])


def get_metric_column(metrics: Sequence[Metrics], name: str) -> Float64Array:
    return np.array([each[name] for each in metrics], dtype=np.float64)


def assign_folds(groups: IndexArray, config: Ablation) -> IndexArray:
    """Return each row's fold. `groups` numbers the news items from 0, and each stays whole."""
    count = int(groups.max()) + 1
    if count < 2:
        raise InputError(
            "Cross-validation needs at least two different ids. Add rows, or set "
            "`ablation.tune_file`."
        )
    return (np.random.default_rng(config.seed).permutation(count) % config.folds)[groups]
