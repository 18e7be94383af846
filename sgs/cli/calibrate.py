"""Set the scene score's false-alarm rate from a finished run on authentic photos."""

import argparse
from pathlib import Path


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
    from sgs.commands.calibrate import parse_rate, run_calibrate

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
