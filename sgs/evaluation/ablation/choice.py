"""Choose a setting by an objective, under a cap on false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgs.base.errors import InputError
from sgs.evaluation.ablation.config import Ablation, get_term_spec
from sgs.evaluation.metrics.values import Metrics
from sgs.fusion import cross_validation
from sgs.fusion.outputs import BoolArray, Float64Array, IndexArray

TIE_DECIMALS = 9


@dataclass(frozen=True)
class Ranking:
    """The objective and false-alarm rate of each setting, in percent. The first is the baseline."""

    terms: Sequence[str]  # The objective's metrics that these rows define.
    objective: Float64Array
    false_alarms: Float64Array  # NaN where there is no pristine row.
    cap: float

    @classmethod
    def build(cls, metrics: Sequence[Metrics], config: Ablation) -> Self:
        columns = {name: get_metric_column(metrics, name) for name in config.objective}
        # Omit the metrics that the baseline lacks: any setting that supplies them would rank first.
        comparable = {name for name in columns if metrics[0][name] is not None}
        if comparable and metrics[0].get("Recall_tok") is not None:
            comparable.update(name for name in columns if name.startswith("Precision_tok"))
        # A metric that only some settings define, such as token precision, is 0 for the others.
        terms = {
            name: np.nan_to_num(values) if get_term_spec(name).higher_is_better else 100 - values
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
        """Return the index, from `start` on, of the allowed setting with the highest objective.

        Ties go to fewer false alarms, and then to the lower index. If no setting is allowed, return
        the index of the setting with the fewest false alarms.
        """
        objective = np.where(self.allowed, self.objective.round(TIE_DECIMALS), -np.inf)
        return start + int(np.lexsort((self.false_alarms[start:], -objective[start:]))[0])


def get_metric_column(metrics: Sequence[Metrics], name: str) -> Float64Array:
    return np.array([each[name] for each in metrics], dtype=np.float64)


def assign_folds(groups: IndexArray, config: Ablation) -> IndexArray:
    """Return each row's fold. Rows with the same index in `groups` get the same fold."""
    if groups.max() < 1:
        raise InputError(
            "Cross-validation needs at least two different ids. Add rows, or set "
            "`ablation.tune_file`."
        )
    return cross_validation.assign_folds(groups, config.folds, config.seed)
