"""The settings that an ablation evaluates: the reference settings, then every point of the grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, Self

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.config import FusionConfig, parse_config
from sgs.config.fields import CueKind, wrap_in_optional_list
from sgs.evaluation.ablation.config import AblationConfig
from sgs.fusion.setting import FusionSetting, get_calibration_file, load_calibration

MAX_SETTINGS = 20_000
CONFIGURED = "As configured"
WEIGHT = "weights."


@dataclass(frozen=True)
class Grid:
    """The settings of an ablation.

    `settings` has a reference setting for each of `names`, then the points of `axes` in row-major
    order.
    """

    names: Sequence[str]
    axes: Mapping[str, Sequence[Any]]  # By dotted key under `fusion`.
    settings: Sequence[FusionSetting]
    notes: Sequence[str]

    @classmethod
    def build(
        cls, config: AblationConfig, kinds: Mapping[str, CueKind], detector_name: str | None
    ) -> Self:
        load = cache(partial(load_calibration, config=config))

        def build_setting(values: Mapping[str, Any]) -> FusionSetting:
            fusion = parse_config(FusionConfig, values, origin="ablation.grid")
            path = get_calibration_file(config.model_copy(update={"fusion": fusion}))
            return FusionSetting(fusion, kinds, load(path) if path else None)

        base = config.fusion.model_dump(exclude_unset=True)
        notes = []
        if config.fusion.rule_file:
            notes.append("`fusion.rule_file` is not used: an ablation fits the rule itself.")
        uncalibrated = get_calibration_file(config) is None and config.fusion.threshold is None
        if uncalibrated and (
            thresholds := wrap_in_optional_list(config.ablation.grid.get("threshold"))
        ):
            base["threshold"] = thresholds[0]
            notes.append("`fusion.threshold` is not set, so the named rows use the grid's first.")
        configured = build_setting(base)
        calibration = configured.calibration
        cues = [name for name in kinds if calibration is None or name in calibration.cues]
        axes = _build_axes(config.ablation.grid, cues, configured.config)
        points = []
        for point in product(*axes.values()):
            values = dict(zip(axes, point, strict=True))
            swept = [key for key in values if key.startswith(WEIGHT)]
            weights = {key.removeprefix(WEIGHT): values.pop(key) for key in swept}
            points.append(
                build_setting({**base, **values, "weights": config.fusion.weights | weights})
            )
        references = _build_references(configured, cues)
        baseline = f"{detector_name} alone" if detector_name else "No cue"
        notes += [
            f"The calibration has no values for {name}, so that cue is not evaluated. "
            "`sgs calibrate` adds it."
            for name in kinds
            if name not in cues
        ]
        off = _replace_weights(configured, {})
        return cls([baseline, *references], axes, [off, *references.values(), *points], notes)

    @property
    def hashes(self) -> list[str]:
        """The hashes of the calibration files and users' rules that the settings name."""
        paths = dict.fromkeys(setting.config.calibration for setting in self.settings)
        by_rule = {setting.config.rule: setting for setting in self.settings}.values()
        return [
            *map(hash_file, filter(None, paths)),
            *(digest for setting in by_rule for digest in setting.identify_rule()),
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))


def export_setting(setting: FusionSetting) -> dict[str, Any]:
    """Return a setting as a `fusion` section, with an explicit weight for every cue."""
    excluded = {"weights", "rule_file", "allow_other_detector", "false_alarm_rate"}
    excluded |= {"calibration"} if setting.config.raw_cues else set()
    values = setting.config.model_dump(mode="json", exclude_none=True, exclude=excluded)
    if setting.false_alarm_rate is not None:
        values["false_alarm_rate"] = setting.false_alarm_rate
    weights = setting.get_weights()
    return {"weights": {name: weights.get(name, 0.0) for name in setting.kinds}, **values}


def _build_axes(
    grid: Mapping[str, Any], cues: Sequence[str], base: FusionConfig
) -> dict[str, list[Any]]:
    grid_values = dict(grid)
    weights = grid_values.pop("weights", None)
    by_cue = weights if isinstance(weights, Mapping) else dict.fromkeys(cues, weights)
    grid_values = {f"{WEIGHT}{name}": values for name, values in by_cue.items()} | grid_values
    axes = {
        key: list(wrap_in_optional_list(values))
        for key, values in grid_values.items()
        if values is not None
    }
    if empty := [key for key, values in axes.items() if not values]:
        raise InputError(f"ablation.grid.{empty[0]} has no values: list some, or set it to null.")
    if (count := math.prod(map(len, axes.values()))) > MAX_SETTINGS:
        raise InputError(
            f"ablation.grid has {count:,} settings; the limit is {MAX_SETTINGS:,}. "
            "List fewer values, or sweep fewer keys at a time."
        )
    if "false_alarm_rate" in axes and None not in axes.get("threshold", [base.threshold]):
        raise InputError(
            "A threshold replaces the false-alarm rate, so sweeping the rate would change nothing. "
            "Remove the threshold, or set `ablation.grid.false_alarm_rate=null`."
        )
    return axes


def _build_references(configured: FusionSetting, cues: Sequence[str]) -> dict[str, FusionSetting]:
    """Return the config's setting, then its variants with only one cue and without one cue."""
    weights = configured.get_weights() or dict.fromkeys(cues, 1.0)
    return {
        CONFIGURED: configured,
        **{
            f"Only {cue}": _replace_weights(configured, {cue: weights.get(cue, 1.0)})
            for cue in cues
        },
        **{f"Without {cue}": _replace_weights(configured, {**weights, cue: 0.0}) for cue in cues},
    }


def _replace_weights(setting: FusionSetting, weights: Mapping[str, float]) -> FusionSetting:
    weights_by_cue = {name: weights.get(name, 0.0) for name in setting.kinds}
    return setting.replace_keys(weights=weights_by_cue)
