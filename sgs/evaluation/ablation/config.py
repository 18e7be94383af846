"""The `ablation` section of a config. docs/ablation.md explains each key."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from sgs.base.errors import InputError, suggest_name
from sgs.config import EvalConfig, Section
from sgs.config.data import DataEntries
from sgs.config.fields import wrap_in_optional_list
from sgs.data.classes import parse_class
from sgs.evaluation.metrics.specs import METRIC_SPECS, MetricSpec

OBJECTIVES = tuple(n for n, spec in METRIC_SPECS.items() if spec.label and spec.output != "types")
TYPE_SEPARATOR = "@"  # `METRIC@TYPE` is a metric on the rows of one manipulation type.


def get_term_spec(term: str) -> MetricSpec:
    """Return the spec of the metric in an objective's term, `METRIC` or `METRIC@TYPE`."""
    return METRIC_SPECS[term.partition(TYPE_SEPARATOR)[0]]


def _parse_term(term: str) -> str:
    """Validate an objective's term, and return it with the canonical spelling of its type."""
    name, separator, fake_cls = term.partition(TYPE_SEPARATOR)
    if name not in OBJECTIVES:
        raise ValueError(f"unknown metric. {suggest_name(name, OBJECTIVES)}")
    try:
        return f"{name}{separator}{parse_class(fake_cls, 'custom')}" if separator else name
    except InputError as error:
        raise ValueError(str(error)) from None


Share = Annotated[float, Field(ge=0, le=1)]
Objective = Annotated[str, AfterValidator(_parse_term)]


class Ablation(Section):
    tune_file: Annotated[DataEntries, BeforeValidator(wrap_in_optional_list)] = Field(default=[])
    grid: dict[str, Any] = Field(default={"weights": [0, 0.5, 1, 2]})
    objective: Annotated[list[Objective], BeforeValidator(wrap_in_optional_list)] = Field(
        default=["AUC_cls", "ACC_cls", "IOU_score", "F1_tok"], min_length=1
    )
    max_added_false_alarms: Share = 0.05
    max_false_alarms: Share = 1.0
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    resamples: Annotated[int, Field(ge=100, le=10_000)] = 1000
    seed: Annotated[int, Field(ge=0)] = 0
    regions: bool = False

    @property
    def typed_terms(self) -> dict[str, tuple[str, str]]:
        """The metric and the manipulation type of each `METRIC@TYPE` in `objective`."""
        parts = {term: term.partition(TYPE_SEPARATOR) for term in self.objective}
        return {term: (name, fake_cls) for term, (name, _, fake_cls) in parts.items() if fake_cls}


class AblationConfig(EvalConfig):
    ignored_keys = EvalConfig.ignored_keys - {"ablation"}

    ablation: Annotated[Ablation, BeforeValidator(lambda value: value or {})] = Ablation()
