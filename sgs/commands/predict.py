"""Score a photo and its caption, a directory of photos, or a table of pairs."""

import argparse
import json
import sys
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.config import DataEntry, EvalConfig
from sgs.data.captioned_directory import read_captioned_photos
from sgs.data.in_memory import build_records
from sgs.data.record import Record
from sgs.data.records import read_records
from sgs.data.tables import TABLE_SUFFIXES
from sgs.detector import Detector, load_detector_config
from sgs.evaluation.results.evaluation import Evaluation
from sgs.report.explanation import FACTS_NOTE
from sgs.report.figure_files import (
    FIGURE_SUFFIXES,
    check_figure_paths,
    check_output_paths,
    save_figure,
)
from sgs.report.outcomes import sort_by_suspicion
from sgs.report.ranking import build_ranking_rows, format_ranking
from sgs.report.verdict import Verdict
from sgs.report.verdict_text import LEGEND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image",
        "--data",
        type=Path,
        required=True,
        help="an image, a directory, or a CSV, JSON or JSON Lines file with image and text",
    )
    parser.add_argument(
        "--text", help="the caption; in a directory, the default for a.jpg is in a.txt"
    )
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
    parser.add_argument("--csv", type=Path, help="a .csv file for the verdicts, most suspect first")
    parser.add_argument("--html", type=Path, help="an .html file for a gallery of the verdicts")
    parser.add_argument(
        "--overwrite", action="store_true", help="let --plot, --csv and --html replace files"
    )


def run(args: argparse.Namespace) -> int:
    """Print and save the verdicts. Return 1 if any photo could not be scored, and 0 otherwise."""
    flags = options.get_model_flags(args)
    config = load_detector_config(flags.pop("checkpoint"), args.config, args.overrides, **flags)
    # The gallery's title is `val_file`.
    config = config.model_copy(update={"val_file": [DataEntry(path=args.image)]})
    detector = Detector(config, keep_embeddings=False)
    records = _read_inputs(args.image, args.text, config)
    plot_paths = _get_plot_paths(args.plot, records) if args.plot else []
    _check_outputs(args, plot_paths, records)
    evaluation = detector.evaluate_records(records, show_progress=len(records) > 1)
    if len(records) == 1 and evaluation.errors:
        raise InputError(evaluation.errors[0])
    verdicts = detector.build_verdicts(evaluation)
    ranked = [verdicts[index] for index in sort_by_suspicion(evaluation)]
    if args.json:
        for verdict in verdicts:
            print(json.dumps(verdict))
    else:
        is_ranked = args.image.is_dir()
        _print_verdicts(
            ranked if is_ranked else verdicts, is_ranked=is_ranked, has_cues=config.sgs is not None
        )
    for note in detector.list_notes():
        print(note, file=sys.stderr)
    _save_outputs(args, plot_paths, verdicts, ranked, evaluation)
    return 1 if evaluation.errors else 0


def _print_verdicts(verdicts: list[Verdict], *, is_ranked: bool, has_cues: bool) -> None:
    for verdict in verdicts:
        print(f"{verdict}\n")
    if has_cues:
        print(LEGEND)
    if is_ranked:
        print(f"\n{format_ranking(verdicts)}\n{FACTS_NOTE}")


def _check_outputs(args: argparse.Namespace, plot_paths: list[Path], records: list[Record]) -> None:
    input_paths = [str(args.image), *(str(record.source) for record in records)]
    check_figure_paths(plot_paths, input_paths, "--plot", args.overwrite)
    for name in ("csv", "html"):
        if path := getattr(args, name):
            if path.suffix.lower() != f".{name}" or path.is_dir():
                raise InputError(f"--{name} must be a file that ends in .{name}; got {path}.")
            check_output_paths([path], input_paths, f"--{name}", lambda _: args.overwrite)


def _save_outputs(
    args: argparse.Namespace,
    plot_paths: list[Path],
    verdicts: list[Verdict],
    ranked: list[Verdict],
    evaluation: Evaluation,
) -> None:
    if args.csv:
        from sgs.report.table_files import write_csv

        write_csv(args.csv, build_ranking_rows(ranked))
    if args.html:
        from sgs.evaluation.results.summary import summarize_evaluation
        from sgs.report.html import write_report

        write_report(args.html, evaluation, summarize_evaluation(evaluation))
    for verdict, path in zip(verdicts, plot_paths, strict=False):
        if not verdict.error:
            save_figure(verdict.plot(), path)
    plot = plot_paths[0] if len(plot_paths) == 1 else args.plot
    for path in filter(None, (args.csv, args.html, plot)):
        print(escape_controls(f"Saved {path}"), file=sys.stderr)


def _read_inputs(source: Path, text: str | None, config: EvalConfig) -> list[Record]:
    if source.is_dir():
        captions = read_captioned_photos(source, text, config.limit)
        return build_records(list(captions), captions.values(), config.dataset)
    if not source.exists():
        raise InputError(f"There is no file or directory {source}.")
    if source.suffix.lower() not in TABLE_SUFFIXES:
        return build_records([source], text, config.dataset)
    if text is not None:
        raise InputError(f"{source} has its own captions, so omit --text.")
    return read_records(config)


def _get_plot_paths(plot: Path, records: list[Record]) -> list[Path]:
    if plot.suffix.lower() not in FIGURE_SUFFIXES:
        stems = (Path(str(record.source)).stem[:80] for record in records)
        return [plot / f"{index}-{stem}.png" for index, stem in enumerate(stems)]
    if len(records) > 1:
        raise InputError(
            f"There are {len(records)} photos, so --plot needs a directory, not {plot}."
        )
    return [plot]
