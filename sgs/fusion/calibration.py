"""Cue values of authentic photos, which turn any cues and weights into a score and a threshold.

A cue's *surprisal* is minus the log of the fraction of authentic photos that reach its value, so
cues of any scale are comparable. Its *evidence* is the surprisal's soft excess over an onset. The
scene score is the weighted sum of the evidence, which is never negative: one cue is enough to flag.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sgs.base.errors import InputError
from sgs.base.files import write_text
from sgs.fusion.outputs import Float64Array
from sgs.scoring.cue_specs import DEFAULT_RAMP, CueSpec, Ramp, get_cue_spec

VERSIONS = (1, 2, 3)
"""In version 1, every cue has the default ramp, and no cues overlap. Version 2 has fixed ramps.
Version 3 stores its ramps, and is the first in which the name `generated` is the head's cue."""
_VERSION_2_RAMPS = {"fg_bg": Ramp(4.25, 2.0), "backdrop": Ramp(4.25, 2.0)}
MAX_ROWS = 20_000
_KNOTS = 12
_TAIL_ROWS = 10


@dataclass(frozen=True)
class _Surprisal:
    """Maps a cue to its surprisal: linear between the reference's quantiles and beyond the last."""

    values: Float64Array
    levels: Float64Array
    tail_scale: float

    @classmethod
    def fit(cls, reference: Float64Array) -> "_Surprisal":
        levels = np.linspace(0, math.log(max(len(reference) / _TAIL_ROWS, 2)), _KNOTS)
        # Tied quantiles keep the lowest level, so a cue at its floor is no evidence at all.
        values, first = np.unique(np.quantile(reference, -np.expm1(-levels)), return_index=True)
        excess = reference[reference > values[-1]] - values[-1]
        scale = excess.mean() if len(excess) else reference.std()
        return cls(values, levels[first], float(scale) or 1.0)

    def __call__(self, cue: Float64Array) -> Float64Array:
        tail = np.maximum(cue - self.values[-1], 0) / self.tail_scale
        surprisal: Float64Array = np.interp(cue, self.values, self.levels) + tail
        return surprisal


@dataclass(frozen=True, eq=False)
class Calibration:
    """The cue values of authentic photos, with default weights and a false-alarm rate.

    `reference` has each cue's value for each photo, or NaN where the cue abstained. `head` is the
    SHA-256 of the scene head's weights that produced the values, or None if it is unknown.
    """

    reference: Mapping[str, Float64Array]
    false_alarm_rate: float
    weights: Mapping[str, float]
    head: str | None = None
    version: int = VERSIONS[-1]
    ramps: Mapping[str, Ramp] = field(default_factory=dict)  # Other cues have DEFAULT_RAMP.

    @classmethod
    def fit(
        cls,
        cues: Mapping[str, ArrayLike],
        false_alarm_rate: float,
        weights: Mapping[str, float],
        head: str | None = None,
        version: int = VERSIONS[-1],
        ramps: Mapping[str, Ramp] | None = None,
    ) -> "Calibration":
        """Build a calibration from the cues of at least 1 / `false_alarm_rate` authentic photos."""
        columns = {name: np.asarray(values, dtype=np.float64) for name, values in cues.items()}
        shapes = {values.shape for values in columns.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise InputError("A calibration needs one value of every cue for each photo.")
        if any(np.isinf(values).any() for values in columns.values()):
            raise InputError("The cues contain inf; expected finite values or NaN.")
        rows = np.linspace(0, shape[0] - 1, min(shape[0], MAX_ROWS)).round().astype(int)
        calibration = cls(
            {name: values[rows] for name, values in columns.items()},
            float(false_alarm_rate),
            {name: float(weight) for name, weight in weights.items()},
            head,
            version,
            _select_ramps(version, columns) if ramps is None else ramps,
        )
        if not calibration._select_positive_weights(weights):
            raise InputError("A calibration needs a weight above zero for at least one cue.")
        scored = np.count_nonzero(
            ~np.isnan(calibration.compute_scores(calibration.reference, weights))
        )
        check_reference_count(int(scored), false_alarm_rate)
        return calibration

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        try:
            data = json.loads(Path(path).read_bytes())
            if (version := data["version"]) not in VERSIONS:
                raise InputError(f"its version is {version!r}; expected one of {VERSIONS}")
            return cls.fit(
                data["reference"],
                data["false_alarm_rate"],
                data["weights"],
                data.get("head"),
                version,
                _parse_ramps(data["ramps"]) if version >= 3 else None,
            )
        except OSError as error:
            raise InputError(f"Cannot read the calibration {path}: {error.strerror}.") from error
        except (InputError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path} is not a usable calibration ({cause}). Make one with `sgs calibrate`."
            ) from error

    def save(self, path: Path) -> None:
        reference = {
            name: [None if math.isnan(value) else value for value in values.tolist()]
            for name, values in self.reference.items()
        }
        data = {
            "version": self.version,
            "false_alarm_rate": self.false_alarm_rate,
            "weights": dict(self.weights),
            "head": self.head,
            **({"ramps": dict(self.ramps)} if self.version >= 3 else {}),
            "reference": reference,
        }
        write_text(Path(path), json.dumps(data, separators=(",", ":")) + "\n")

    @property
    def cues(self) -> tuple[str, ...]:
        return tuple(self.reference)

    def compute_evidence(self, name: str, values: ArrayLike) -> Float64Array:
        """Return what one cue adds to the score at weight 1: zero or more, NaN if it abstains."""
        cue = np.asarray(values, dtype=np.float64)
        if name not in self._surprisals:
            return np.full(cue.shape, np.nan)
        onset, slope = self.ramps.get(name, DEFAULT_RAMP)
        excess = slope * (self._surprisals[name](cue) - onset)
        softplus = np.maximum(excess, 0) + np.log1p(np.exp(-np.abs(excess)))
        evidence: Float64Array = softplus - np.log1p(np.exp(-slope * onset))
        return evidence

    def get_cue_spec(self, name: str) -> CueSpec:
        """Return the spec that `name` has in this version."""
        spec = get_cue_spec(name)
        first_version = 3 if spec.judges_provenance else 2
        return spec if self.version >= first_version else CueSpec("picture", name)

    def compute_scores(
        self, cues: Mapping[str, ArrayLike], weights: Mapping[str, float]
    ) -> Float64Array:
        """Return each row's scene score, NaN where every weighted cue abstains or is absent."""
        evidence = {name: self.compute_evidence(name, values) for name, values in cues.items()}
        return self.combine_evidence(evidence, weights)

    def combine_evidence(
        self, evidence: Mapping[str, Float64Array], weights: Mapping[str, float]
    ) -> Float64Array:
        """Return the scene scores, given each cue's `compute_evidence`."""
        total = np.full(np.shape(next(iter(evidence.values()), ())), np.nan)
        positive = self._select_positive_weights(weights)
        terms: dict[tuple[str | None, ...], Float64Array] = {}
        for name in (name for name in positive if name in evidence):
            group = self.get_cue_spec(name).overlap_group
            key, term = (group,) if group else (None, name), positive[name] * evidence[name]
            terms[key] = np.fmax(terms[key], term) if key in terms else term
        for term in terms.values():
            total = np.fmax(total + term, np.fmax(total, term))
        return total

    def compute_threshold(self, weights: Mapping[str, float], false_alarm_rate: float) -> float:
        """Return the score that a new authentic photo exceeds with at most that probability.

        This is the split-conformal quantile. Photos that abstain count, as unflagged.
        """
        scores = self.combine_evidence(self.reference_evidence, weights)
        check_reference_count(len(scores), false_alarm_rate)
        ranked = np.sort(scores[~np.isnan(scores)])[::-1]
        allowed_count = max(1, math.floor(false_alarm_rate * (len(scores) + 1)))
        return float(ranked[min(allowed_count, len(ranked)) - 1]) if len(ranked) else math.inf

    @cached_property
    def reference_evidence(self) -> dict[str, Float64Array]:
        return {name: self.compute_evidence(name, cue) for name, cue in self.reference.items()}

    @cached_property
    def _surprisals(self) -> dict[str, _Surprisal]:
        valid = {name: values[~np.isnan(values)] for name, values in self.reference.items()}
        return {name: _Surprisal.fit(values) for name, values in valid.items() if len(values)}

    def _select_positive_weights(self, weights: Mapping[str, float]) -> dict[str, float]:
        for name, weight in weights.items():
            if not 0 <= weight < math.inf:
                raise InputError(f"The weight of {name} is {weight}; it must be zero or more.")
            if weight and name not in self.reference:
                raise InputError(
                    f"The calibration has no reference values for {name}, only for "
                    f"{', '.join(self.cues)}. Run that scorer on authentic photos, then "
                    "`sgs calibrate`."
                )
        return {name: weights[name] for name in sorted(weights) if weights[name]}


def _select_ramps(version: int, cue_names: Iterable[str]) -> Mapping[str, Ramp]:
    if version < 3:
        return _VERSION_2_RAMPS if version == 2 else {}
    return {name: get_cue_spec(name).ramp for name in cue_names}


def _parse_ramps(stored: Mapping[str, Iterable[float]]) -> dict[str, Ramp]:
    ramps = {name: Ramp(*map(float, values)) for name, values in stored.items()}
    for name, ramp in ramps.items():
        if not (0 <= ramp.onset < math.inf and 0 < ramp.slope < math.inf):
            raise InputError(f"the ramp of {name} is {list(ramp)}; expected positive numbers")
    return ramps


def check_reference_count(count: int, false_alarm_rate: float) -> None:
    if not 0 < false_alarm_rate < 1:
        raise InputError(f"The false-alarm rate must be between 0 and 1, not {false_alarm_rate}.")
    if count < (required_count := math.ceil(1 / false_alarm_rate)):
        raise InputError(
            f"A false-alarm rate of {100 * false_alarm_rate:g}% needs at least {required_count} "
            f"scored authentic photos, and there are {count}. Calibrate on more, or allow a higher "
            "rate."
        )
