"""The `calibrate` command: make a calibration from finished runs' predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import Row
from sgs.base.text import escape_controls
from sgs.data.record import PRISTINE
from sgs.evaluation.results.reading import find_predictions_file, read_metrics, read_predictions
from sgs.fusion.arrays import Float64Array
from sgs.fusion.calibration import Calibration
from sgs.fusion.logistic import LogisticModel, fit_logistic_model


def parse_rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = np.nan
    if not 0 < rate < 1:
        raise InputError(f"The false-alarm rate {text!r} must be a share, such as 0.02 or 2%.")
    return rate


def run_calibrate(
    runs: Sequence[Path], rate: float, out: Path, *, overwrite: bool, fit_rule: bool = False
) -> None:
    rule_file = out.with_stem(f"{out.stem}-logistic")
    for path in (out, *[rule_file] * fit_rule):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Pass --overwrite, or choose another --out.")
    files = list(dict.fromkeys(find_predictions_file(run).resolve() for run in runs))
    rows = [row for file in files for row in _read_scored_rows(file)]
    names = sorted({key[4:] for row in rows for key in row if key.startswith("cue_")})
    if not names:
        raise InputError(f"{files[0]} has no scene cues. Run `sgs test --config scene` first.")
    # A photo that comes with several captions is still one sample.
    authentic = {
        row["image_sha256"]: row for row in reversed(rows) if row["fake_cls"] in (None, PRISTINE)
    }
    used, heads = zip(*map(_read_run_settings, files), strict=True)
    head, *others = set(filter(None, heads)) or {None}
    if others:
        raise InputError("Those runs used different scene heads. Calibrate each one on its own.")
    weights = used[0] if any(used[0].values()) else dict.fromkeys(names, 1.0)
    calibration = Calibration.fit(
        _collect_cues(list(authentic.values()), names), rate, weights, head
    )
    model = _fit_rule(files, rows, calibration) if fit_rule else None
    calibration.save(out)
    keys = f"fusion.calibration={out}"
    if model is not None:
        model.model_copy(update={"calibration": hash_file(out)}).save(rule_file)
        keys += f" fusion.rule=logistic fusion.rule_file={rule_file}"
    threshold = calibration.compute_threshold(weights, rate)
    unlabelled = sum(row["fake_cls"] is None for row in authentic.values())
    taken = f" ({unlabelled:,} unlabelled, and taken to be so)" if unlabelled else ""
    print(f"{len(authentic):,} authentic photos{taken} put the threshold at {threshold:.3f}.")
    if silent := [name for name in names if np.isnan(calibration.reference[name]).all()]:
        print(
            escape_controls(
                f"No photo has a value for {', '.join(silent)}, so those will never count."
            )
        )
    for label in sorted({row["fake_cls"] for row in rows} - {None, PRISTINE}):
        fakes = [row for row in rows if row["fake_cls"] == label]
        caught = np.mean(
            calibration.compute_scores(_collect_cues(fakes, names), weights) > threshold
        )
        print(
            escape_controls(f"It flags {caught:.1%} of {len(fakes):,} {label} rows"),
            f"at an expected {rate:.1%} false alarms.",
        )
    print(escape_controls(f"Use it in `test` or `predict` with: {keys}"))


def _fit_rule(
    files: Sequence[Path], rows: Sequence[Row], calibration: Calibration
) -> LogisticModel:
    detectors = {read_metrics(file).get("detector", "HAMMER") for file in files}
    rows = [row for row in rows if row["fake_cls"] is not None]
    if len(detectors) > 1 or any(row["hammer_score"] is None for row in rows):
        raise InputError(
            "--rule logistic needs one detector's score on every row. Run `sgs test` with a "
            "checkpoint and `fusion.cascade=flag`."
        )
    scores = np.array([row["hammer_score"] for row in rows], dtype=float)
    with np.errstate(divide="ignore"):
        margins = np.log(scores) - np.log1p(-scores)
    names = [name for name, weight in calibration.weights.items() if weight]
    cues = _collect_cues(rows, names)
    evidence = {name: calibration.compute_evidence(name, cues[name]) for name in names}
    is_fake = np.array([row["fake_cls"] != PRISTINE for row in rows], dtype=bool)
    return fit_logistic_model(
        names, margins, cues, evidence, is_fake, detector=detectors.pop(), calibration=None
    )


def _read_scored_rows(predictions: Path) -> list[Row]:
    """Where `image_sha256` is absent, a name identifies an image within one set of images."""
    image_set = read_metrics(predictions).get("hashes", {}).get("images", predictions)
    rows = (row for row in read_predictions(predictions) if not row["error"])
    return [{"image_sha256": f"{image_set}/{row['image']}", **row} for row in rows]


def _collect_cues(rows: Sequence[Row], names: Sequence[str]) -> dict[str, Float64Array]:
    return {name: np.array([row.get(f"cue_{name}") for row in rows], dtype=float) for name in names}


def _read_run_settings(predictions: Path) -> tuple[dict[str, float], str | None]:
    """Return a run's fusion weights, and the hash of its scene head's weights if that was on."""
    metrics = read_metrics(predictions)
    try:
        weights, models = dict(metrics["fusion"]["weights"]), metrics["hashes"]["models"]
        return weights, models["head"]["weights"] if metrics["config"]["sgs"]["head"] else None
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"The metrics file beside {predictions} has no fusion weights.") from error
