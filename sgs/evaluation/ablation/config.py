"""The `ablation` section of a config. docs/ablation.md explains each key."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from sgs.config import EvalConfig, Section
from sgs.config.data import DataEntries
from sgs.evaluation.metrics.specs import METRIC_SPECS

OBJECTIVES = tuple(n for n, spec in METRIC_SPECS.items() if spec.label and spec.output != "types")
if TYPE_CHECKING:
    Objective = str
else:
    Objective = Literal[OBJECTIVES]
Share = Annotated[float, Field(ge=0, le=1)]


def wrap_in_list(value: Any) -> Any:
    """Let one value stand for a list of it, and null for an empty one."""
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


class Ablation(Section):
    tune_file: Annotated[DataEntries, BeforeValidator(wrap_in_list)] = Field(default=[])
    grid: dict[str, Any] = Field(default={"weights": [0, 0.5, 1, 2]})
    objective: Annotated[list[Objective], BeforeValidator(wrap_in_list)] = Field(
        default=["AUC_cls", "ACC_cls", "IOU_score", "F1_tok"], min_length=1
    )
    max_added_false_alarms: Share = 0.05
    max_false_alarms: Share = 1.0
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    resamples: Annotated[int, Field(ge=100, le=10_000)] = 1000
    seed: Annotated[int, Field(ge=0)] = 0


class AblationConfig(EvalConfig):
    ignored_keys = EvalConfig.ignored_keys - {"ablation"}

    ablation: Annotated[Ablation, BeforeValidator(lambda value: value or {})] = Ablation()
