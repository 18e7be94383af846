"""The `fusion` section of a config."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sgs.config.fields import Section, UserPath, Weight, wrap_in_list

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
