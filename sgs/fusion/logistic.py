"""The fitted parameters of the `logistic` fusion rule, and their file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from sgs.base.errors import InputError
from sgs.base.files import read_text, write_text
from sgs.config import Section
from sgs.fusion.outputs import BoolArray, Float64Array

MAX_MARGIN = 12.0  # Beyond this, a stored float32 probability no longer gives the margin.
CLIP_QUANTILES = (0.01, 0.99)
MIN_CLASS_ROWS = 2

type Columns = Mapping[str, Float64Array]


class Term(Section):
    """Adds `coefficient * (clip(x, low, high) - mean)`, or 0 where x is NaN."""

    low: float
    high: float
    mean: float
    coefficient: float


class LogisticModel(Section):
    """A fitted rule. `terms` are the detector's margin, then each cue's raw value and evidence."""

    version: Literal[1, 2] = 2
    detector: str
    detector_identities: tuple[str, ...] = ()  # Empty if unknown, as in every file of version 1.
    calibration: str | None  # The SHA-256 of the calibration file that gives the evidence.
    cues: Annotated[tuple[str, ...], Field(min_length=1)]
    intercept: float
    terms: tuple[Term, ...]

    @model_validator(mode="after")
    def _check_term_count(self) -> Self:
        if len(self.terms) != 1 + 2 * len(self.cues):
            raise ValueError(f"expected {1 + 2 * len(self.cues)} terms")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{path} is not a fitted `logistic` rule ({' '.join(map(str, first['loc']))} "
                f"{first['msg']}). Make one with `sgs ablate` or `sgs calibrate --rule logistic`."
            ) from error

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")

    def predict_margins(
        self, margins: Float64Array, cues: Columns, evidence: Columns
    ) -> Float64Array:
        total = np.full(len(margins), self.intercept)
        columns = _list_columns(self.cues, margins, cues, evidence)
        for term, column in zip(self.terms, columns, strict=True):
            values = term.coefficient * (column.clip(term.low, term.high) - term.mean)
            np.add(total, values, out=total, where=~np.isnan(values))
        return total


def fit_logistic_model(
    names: Sequence[str],
    margins: Float64Array,
    cues: Columns,
    evidence: Columns,
    is_fake: BoolArray,
    *,
    detector: str,
    calibration: str | None,
    detector_identities: Sequence[str] = (),
) -> LogisticModel:
    """Fit an L2-regularized regression on the rows where one of the cues `names` has a value."""
    from sklearn.linear_model import LogisticRegression

    rows = ~np.isnan(np.stack([evidence[name] for name in names])).all(axis=0)
    labels = is_fake[rows]
    if min(labels.sum(), (~labels).sum()) < MIN_CLASS_ROWS:
        raise InputError(
            f"The `logistic` rule needs {MIN_CLASS_ROWS} pristine and {MIN_CLASS_ROWS} fake tuning "
            f"rows with a cue; there are {(~labels).sum()} and {labels.sum()}."
        )
    features = np.stack(_list_columns(names, margins, cues, evidence), axis=1)[rows]
    features[:, np.isnan(features).all(axis=0)] = 0
    low, high = np.nanquantile(features, CLIP_QUANTILES, axis=0)
    low[0], high[0] = -MAX_MARGIN, MAX_MARGIN
    features = features.clip(low, high)
    mean, scale = np.nanmean(features, axis=0), np.nanstd(features, axis=0)
    scale[scale < 1e-12] = np.inf
    regression = LogisticRegression(solver="newton-cholesky")
    regression.fit(np.nan_to_num((features - mean) / scale), labels)
    table = np.stack([low, high, mean, regression.coef_[0] / scale], axis=1).tolist()
    return LogisticModel(
        detector=detector,
        detector_identities=tuple(detector_identities),
        calibration=calibration,
        cues=tuple(names),
        intercept=regression.intercept_[0],
        terms=tuple(Term(**dict(zip(Term.model_fields, row, strict=True))) for row in table),
    )


def _list_columns(
    names: Sequence[str], margins: Float64Array, cues: Columns, evidence: Columns
) -> list[Float64Array]:
    return [margins, *(columns[name] for name in names for columns in (cues, evidence))]
