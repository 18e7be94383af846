"""Set the scene score's false-alarm rate from a finished run on authentic photos."""

import argparse
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import Row
from sgs.base.text import escape_controls
from sgs.data.groups import assign_groups
from sgs.data.record import PRISTINE
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.reading import find_predictions_file
from sgs.fusion.calibration import Calibration
from sgs.fusion.cross_validation import FOLD_COUNT, LabelledRows, assign_folds
from sgs.fusion.logistic import LogisticModel
from sgs.fusion.outputs import BoolArray, Float64Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        type=Path,
        nargs="+",
        required=True,
        help="the directory or predictions file of a run; `orig` and unlabelled rows are authentic",
    )
    parser.add_argument(
        "--false_alarm_rate",
        default="0.02",
        help="the share of authentic photos that may be flagged, as 0.02 (the default) or 2%%",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("calibration.json"), help="default: calibration.json"
    )
    parser.add_argument(
        "--rule",
        choices=["logistic"],
        help="also fit this fusion rule on the runs' labelled rows, into OUT's name + -logistic",
    )
    parser.add_argument(
        "--allow_other_detector",
        action="store_true",
        help="fit --rule on runs whose detectors differ, such as two tables of one model's scores",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")


def run(args: argparse.Namespace) -> int:
    rate = parse_rate(args.false_alarm_rate)
    run_calibrate(
        args.run,
        rate,
        args.out,
        overwrite=args.overwrite,
        fit_rule=bool(args.rule),
        allow_other_detector=args.allow_other_detector,
    )
    return 0


def parse_rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = np.nan
    if not 0 < rate < 1:
        raise InputError(f"The false-alarm rate {text!r} must be a share, such as 0.02 or 2%.")
    return rate


def run_calibrate(
    runs: Sequence[Path],
    rate: float,
    output_file: Path,
    *,
    overwrite: bool,
    fit_rule: bool = False,
    allow_other_detector: bool = False,
) -> None:
    rule_file = output_file.with_stem(f"{output_file.stem}-logistic")
    for path in (output_file, *[rule_file] * fit_rule):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Pass --overwrite, or choose another --out.")
    files = list(dict.fromkeys(find_predictions_file(run).resolve() for run in runs))
    evaluations = list(map(Evaluation.load, files))
    rows = [row for run in evaluations for row in _list_scored_rows(run)]
    names = sorted({key[4:] for row in rows for key in row if key.startswith("cue_")})
    if not names:
        raise InputError(f"{files[0]} has no scene cues. Run `sgs test --config scene` first.")
    run_weights, heads = zip(*map(_get_run_settings, evaluations), strict=True)
    head, *other_heads = set(filter(None, heads)) or {None}
    if other_heads:
        raise InputError("The runs used different scene heads. Calibrate each head separately.")
    weights = run_weights[0] if any(run_weights[0].values()) else dict.fromkeys(names, 1.0)
    authentic = _select_authentic_rows(rows)
    calibration = Calibration.fit(_collect_cues(authentic, names), rate, weights, head)
    model = _fit_rule(evaluations, rows, calibration, allow_other_detector) if fit_rule else None
    calibration.save(output_file)
    keys = f"fusion.calibration={output_file}"
    lines = _describe_calibration(calibration, authentic)
    if model is None:
        lines += _describe_scene_rates(calibration, rows)
    else:
        model.model_copy(update={"calibration": hash_file(output_file)}).save(rule_file)
        keys += f" fusion.rule=logistic fusion.rule_file={rule_file}"
        lines += _describe_rule_rates(model, calibration, rows)
    for line in (*lines, f"Use it in `test` or `predict` with: {keys}"):
        print(escape_controls(line))


def _describe_calibration(calibration: Calibration, authentic: Sequence[Row]) -> list[str]:
    threshold = calibration.compute_threshold(calibration.weights, calibration.false_alarm_rate)
    unlabelled_count = sum(row["fake_cls"] is None for row in authentic)
    note = f" ({unlabelled_count:,} unlabelled, and taken to be so)" if unlabelled_count else ""
    lines = [f"{len(authentic):,} authentic photos{note} put the threshold at {threshold:.3f}."]
    if empty := [name for name, values in calibration.reference.items() if np.isnan(values).all()]:
        lines.append(f"No photo has a value for {', '.join(empty)}, so those will never count.")
    return lines


def _describe_scene_rates(calibration: Calibration, rows: Sequence[Row]) -> list[str]:
    """Return the scene score's detection rate for each class of fake."""
    weights, rate = calibration.weights, calibration.false_alarm_rate
    scores = calibration.compute_scores(_collect_cues(rows, calibration.cues), weights)
    flags = scores > calibration.compute_threshold(weights, rate)
    return [
        f"It flags {flags[is_member].mean():.1%} of {is_member.sum():,} {label} rows at an "
        f"expected {rate:.1%} false alarms."
        for label, is_member in _group_by_label(rows).items()
        if label != PRISTINE
    ]


def _describe_rule_rates(
    model: LogisticModel, calibration: Calibration, rows: Sequence[Row]
) -> list[str]:
    """Return the cross-validated flag rate of the rule for each label, beside the detector's."""
    labelled = [row for row in rows if row["fake_cls"] is not None]
    lines = ["The `logistic` rule does not use that threshold, and has its own false-alarm rate."]
    try:
        flags = _cross_validate_rule(rows, calibration)
    except InputError:
        lines.append("There are too few labelled rows to estimate its rates out of sample.")
    else:
        lines.append(f"Its rates, from {FOLD_COUNT}-fold cross-validation:")
        detector_flags = np.array([row["hammer_flag"] for row in labelled], dtype=bool)
        for label, is_member in _group_by_label(labelled).items():
            outcome = "false alarms on" if label == PRISTINE else "flagged of"
            lines.append(
                f"  {flags[is_member].mean():.1%} {outcome} {is_member.sum():,} {label} rows "
                f"({model.detector} alone: {detector_flags[is_member].mean():.1%})"
            )
    if not model.detector_identities:
        lines.append(
            "A run does not record its detector's identity, so the rule checks only the name. "
            "Repeat that run, which reuses its stored outputs, and calibrate again."
        )
    return lines


def _fit_rule(
    runs: Sequence[Evaluation],
    rows: Sequence[Row],
    calibration: Calibration,
    allow_other_detector: bool,
) -> LogisticModel:
    if any(row["hammer_score"] is None for row in rows if row["fake_cls"] is not None):
        raise InputError(
            "--rule logistic needs one detector's score on every row. Run `sgs test` with a "
            "checkpoint and `fusion.cascade=flag`."
        )
    names = [run.provenance.detector or "HAMMER" for run in runs]
    identities = {run.provenance.hashes.get("detector", "") for run in runs}
    if (len(set(names)) > 1 or len(identities - {""}) > 1) and not allow_other_detector:
        raise InputError(
            "--rule logistic needs one detector's scores, but the runs used different checkpoints, "
            "tables or classes. If they give scores of the same model, pass --allow_other_detector."
        )
    recorded = () if "" in identities else tuple(sorted(identities))
    model = _collect_labelled_rows(rows, calibration).fit_rule(calibration)
    return model.model_copy(update={"detector": names[0], "detector_identities": recorded})


def _cross_validate_rule(rows: Sequence[Row], calibration: Calibration) -> BoolArray:
    """Return each labelled row's flag, under a calibration and a rule fitted on the other folds."""
    news_items = [row["news_item"] for row in rows]
    folds = assign_folds(assign_groups(news_items, [row["image_sha256"] for row in rows]))
    labelled = _collect_labelled_rows(rows, calibration)
    labelled_folds = folds[[row["fake_cls"] is not None for row in rows]]
    flags = np.zeros(len(labelled_folds), dtype=bool)
    for fold in np.unique(labelled_folds):
        authentic = _select_authentic_rows(list(compress(rows, folds != fold)))
        # The rule uses no threshold, so the rate only has to be valid for few photos.
        refitted = Calibration.fit(
            _collect_cues(authentic, calibration.cues), 0.5, calibration.weights
        )
        is_held_out = labelled_folds == fold
        model = labelled.select(~is_held_out).fit_rule(refitted)
        flags[is_held_out] = labelled.select(is_held_out).predict_flags(model, refitted)
    return flags


def _collect_labelled_rows(rows: Sequence[Row], calibration: Calibration) -> LabelledRows:
    rows = [row for row in rows if row["fake_cls"] is not None]
    scores = np.array([row["hammer_score"] for row in rows], dtype=float)
    with np.errstate(divide="ignore"):
        margins = np.log(scores) - np.log1p(-scores)
    cues = _collect_cues(rows, [name for name, weight in calibration.weights.items() if weight])
    is_fake = np.array([row["fake_cls"] != PRISTINE for row in rows], dtype=bool)
    return LabelledRows(margins, cues, is_fake)


def _select_authentic_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the first pristine or unlabelled row of each distinct image."""
    authentic = (row for row in reversed(rows) if row["fake_cls"] in (None, PRISTINE))
    return list({row["image_sha256"]: row for row in authentic}.values())


def _group_by_label(rows: Sequence[Row]) -> dict[str, BoolArray]:
    """Return the mask of each label's rows, with the pristine label first."""
    labels = np.array([row["fake_cls"] or "" for row in rows])
    names = sorted(set(labels.tolist()) - {""}, key=lambda name: (name != PRISTINE, name))
    return {name: labels == name for name in names}


def _list_scored_rows(run: Evaluation) -> list[Row]:
    """Return the rows that have no error, each with a `news_item` and an `image_sha256`.

    Where the hash is absent, it is replaced by the image's name within the run's set of images.
    """
    image_set = run.provenance.hashes.get("images", run.path)
    return [
        {"image_sha256": f"{image_set}/{record.image}", "news_item": record.news_item, **row}
        for record, row in zip(run.records, run.generate_rows(), strict=True)
        if not row["error"]
    ]


def _collect_cues(rows: Sequence[Row], names: Sequence[str]) -> dict[str, Float64Array]:
    return {name: np.array([row.get(f"cue_{name}") for row in rows], dtype=float) for name in names}


def _get_run_settings(run: Evaluation) -> tuple[dict[str, float], str | None]:
    """Return a run's fusion weights, and the hash of its scene head's weights if that was on."""
    provenance = run.provenance
    try:
        weights, models = dict((provenance.fusion or {})["weights"]), provenance.hashes["models"]
        return weights, models["head"]["weights"] if provenance.config["sgs"]["head"] else None
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"The metrics file beside {run.path} has no fusion weights.") from error
