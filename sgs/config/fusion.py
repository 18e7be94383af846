"""The `fusion` section of a config."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sgs.base.errors import raise_problems
from sgs.config.fields import OMIT_IF_EMPTY, Section, UserPath, Weight, wrap_in_list

Target = Literal["binary", "box", "tokens"]
TARGETS: tuple[Target, ...] = get_args(Target)
Targets = Annotated[
    tuple[Target, ...],
    AfterValidator(lambda targets: tuple(name for name in TARGETS if name in targets)),
    BeforeValidator(wrap_in_list),
]


class FusionConfig(Section):
    rule: str = "gated"
    rule_file: UserPath | None = None
    allow_other_detector: Annotated[bool, OMIT_IF_EMPTY] = False
    targets: Targets = TARGETS
    weights: dict[str, Weight] = {}
    calibration: UserPath | None = None
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    threshold: Annotated[float, Field(ge=-1e12, le=1e12)] | None = None
    raw_cues: bool = False
    cascade: Literal["flag", "skip"] = "flag"
    binary_weight: Weight = 0.25
    box_margin: Weight = 1.0
    token_weight: Weight = 1.0

    @model_validator(mode="after")
    def _check_cascade(self) -> Self:
        if self.cascade == "skip" and self.targets != TARGETS:
            raise ValueError(
                "`cascade: skip` discards the detector's outputs on flagged rows, so it needs "
                "every one of `targets`"
            )
        return self

    def check_unused_keys(self, overridden_keys: Collection[str]) -> None:
        """Raise InputError for a key that names a missing file, or that another key disables.

        A key in `overridden_keys`, which the command line sets, may disable a key of the config
        file. This is not a validator, because a finished run's config must stay readable.
        """
        problems = []
        for key, disabling_key, is_disabled, enabling_value in (
            ("rule_file", "rule", self.rule != "logistic", "logistic"),
            ("calibration", "raw_cues", self.raw_cues, "false"),
            ("false_alarm_rate", "threshold", self.threshold is not None, "null"),
        ):
            if (value := getattr(self, key)) is None:
                continue
            if isinstance(value, Path) and not value.is_file():
                problems.append(f"fusion.{key}: there is no file {value}.")
            is_intended = disabling_key in overridden_keys and key not in overridden_keys
            if is_disabled and not is_intended:
                problems.append(
                    f"fusion.{key} has no effect with fusion.{disabling_key}="
                    f"{getattr(self, disabling_key)}. Set `fusion.{key}=null` or "
                    f"`fusion.{disabling_key}={enabling_value}`."
                )
        raise_problems(problems)
