"""Score a photo and its caption, a directory of photos, or a table of pairs."""

import argparse
import json
import sys
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.config import DataEntry, EvalConfig
from sgs.data.images import list_images
from sgs.data.in_memory import build_records
from sgs.data.record import Record
from sgs.data.records import read_records
from sgs.data.tables import TABLE_SUFFIXES
from sgs.detector import Detector, load_detector_config
from sgs.report.figure_files import FIGURE_SUFFIXES, check_figure_paths, save_figure
from sgs.report.verdict_text import LEGEND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image",
        "--data",
        type=Path,
        required=True,
        help="an image, a directory, or a CSV, JSON or JSON Lines file with image and text",
    )
    parser.add_argument("--text", help="the caption; optional")
    options.add_model_arguments(parser)
    options.add_config_arguments(parser, default="test")
    parser.add_argument("--json", action="store_true", help="print rows of the predictions file")
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("plots"),
        metavar="PATH",
        help="a .png, .pdf, .jpg or .svg file, or a directory, for the plot (default: plots)",
    )
    parser.add_argument("--overwrite", action="store_true", help="let --plot replace other files")


def run(args: argparse.Namespace) -> int:
    flags = options.get_model_flags(args)
    config = load_detector_config(flags.pop("checkpoint"), args.config, args.overrides, **flags)
    detector = Detector(config, keep_embeddings=False)
    return run_predict(
        detector, args.image, args.text, as_json=args.json, plot=args.plot, overwrite=args.overwrite
    )


def run_predict(
    detector: Detector,
    source: Path,
    text: str | None,
    *,
    as_json: bool,
    plot: Path | None,
    overwrite: bool,
) -> int:
    """Return the exit status: 1 if any photo could not be scored."""
    records = _read_inputs(source, text, detector.config)
    plots = _get_plot_paths(plot, records) if plot else []
    check_figure_paths(plots, (str(record.source) for record in records), "--plot", overwrite)
    evaluation = detector.evaluate_records(records, show_progress=len(records) > 1)
    if len(records) == 1 and evaluation.errors:
        raise InputError(evaluation.errors[0])
    verdicts = detector.build_verdicts(evaluation)
    for verdict in verdicts:
        print(json.dumps(verdict) if as_json else f"{verdict}\n")
    if detector.config.sgs and not as_json:
        print(LEGEND)
    for note in detector.list_notes():
        print(note, file=sys.stderr)
    if plot:
        for verdict, path in zip(verdicts, plots, strict=True):
            if not verdict.error:
                save_figure(verdict.plot(), path)
        print(escape_controls(f"Saved {plots[0] if len(plots) == 1 else plot}"), file=sys.stderr)
    return 1 if evaluation.errors else 0


def _read_inputs(source: Path, text: str | None, config: EvalConfig) -> list[Record]:
    if source.is_dir():
        if not (photos := list_images(source)):
            raise InputError(f"There are no photos in {source}.")
        return build_records(photos[: config.limit], text, config.dataset)
    if not source.exists():
        raise InputError(f"There is no file or directory {source}.")
    if source.suffix.lower() not in TABLE_SUFFIXES:
        return build_records([source], text, config.dataset)
    if text is not None:
        raise InputError(f"{source} has its own captions, so omit --text.")
    return read_records(config, [DataEntry(path=source)])


def _get_plot_paths(plot: Path, records: list[Record]) -> list[Path]:
    if plot.suffix.lower() not in FIGURE_SUFFIXES:
        stems = (Path(str(record.source)).stem[:80] for record in records)
        return [plot / f"{row}-{stem}.png" for row, stem in enumerate(stems)]
    if len(records) > 1:
        raise InputError(
            f"There are {len(records)} photos, so --plot needs a directory, not {plot}."
        )
    return [plot]
