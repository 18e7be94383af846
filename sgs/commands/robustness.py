"""Measure how the metrics change under JPEG compression, resizing, blur, noise and cropping."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import orjson

from sgs.base.errors import InputError
from sgs.base.files import write_text
from sgs.base.store import hash_values
from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.commands.inputs import resolve_inputs
from sgs.commands.repeating import RunArguments, enter_config
from sgs.config import EvalConfig
from sgs.config.perturbation import Perturbation
from sgs.evaluation.ablation.robustness import DEFAULT_GRID, RobustnessStudy, parse_grid
from sgs.evaluation.inference.labels import check_both_classes
from sgs.evaluation.inference.pipeline import check_perturbation_support
from sgs.evaluation.metrics.specs import HEADINGS, SUMMARY_HEADINGS, select_shown_metrics
from sgs.evaluation.results.evaluation import check_inputs, evaluate_records
from sgs.evaluation.results.provenance import Provenance
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.report.robustness_plot import write_curves
from sgs.report.table_files import write_paper_table
from sgs.report.tables import describe_statistics, print_table

VERSION = 1
METRICS = [key for key in HEADINGS if key in SUMMARY_HEADINGS or key == "matched_recall"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_model_arguments(parser)
    options.add_output_arguments(parser)
    options.add_recompute_argument(parser)
    parser.add_argument(
        "--perturb",
        action="append",
        metavar="KIND:STRENGTH[,STRENGTH...]",
        help=f"one curve; repeat the flag for more (default: {' '.join(DEFAULT_GRID)})",
    )
    parser.set_defaults(slices=None)


def run(args: argparse.Namespace) -> int:
    perturbations = parse_grid(args.perturb or DEFAULT_GRID)
    with enter_config(EvalConfig, args) as arguments:
        return run_robustness(arguments, perturbations, args.log_num)


def run_robustness(
    arguments: RunArguments[EvalConfig], perturbations: Sequence[Perturbation], log_num: str | None
) -> int:
    """Evaluate the grid and write the results. Return the exit status: 1 if a row has an error."""
    config, output_directory = arguments.config, arguments.output_directory
    if config.perturb:
        raise InputError(
            f"The baseline must be unperturbed: set `perturb=null`, and pass --perturb "
            f"{config.perturb}."
        )
    check_perturbation_support(config)
    config = resolve_inputs(config, output_directory, log_num)
    records, pipeline = check_inputs(config)
    check_both_classes(records, "The records of `val_file`")
    baseline = evaluate_records(records, pipeline, output_directory)
    first_error = f" The first error: {min(baseline.errors.items())[1]}" if baseline.errors else ""
    check_both_classes(compress(records, baseline.is_scored), "The scored rows", first_error)
    perturbed = {}
    for index, perturbation in enumerate(perturbations, 1):
        print(f"perturb={perturbation} ({index} of {len(perturbations)})", file=sys.stderr)
        # The copy shares `pipeline.models`, so each model loads at most once.
        variant = replace(pipeline, config=config.model_copy(update={"perturb": perturbation}))
        evaluation = evaluate_records(records, variant, output_directory)
        if new_errors := evaluation.errors.keys() - baseline.errors.keys():
            raise InputError(f"perturb={perturbation}: {evaluation.errors[min(new_errors)]}")
        perturbed[perturbation] = evaluation.row_metrics
    study = RobustnessStudy.build(baseline, perturbed)
    input_hash = hash_values(baseline.provenance.hashes["inputs"], list(map(str, perturbations)))
    directory = RunDirectory.build(
        config, arguments.config_name, output_directory, log_num, input_hash
    )
    directory = replace(directory, path=directory.path.with_name("robustness"))
    with directory.acquire_lock():
        _write_study(directory, study, baseline.provenance)
    return 1 if baseline.errors else 0


def _write_study(directory: RunDirectory, study: RobustnessStudy, provenance: Provenance) -> None:
    """Write the tables, the curves and `robustness.json`, and print the tables."""
    index_path = directory.path / "robustness.json"
    directory.archive_superseded(index_path, directory.path.glob("[!.]*"))
    for system, results in study.results.items():
        keys, title = select_shown_metrics(METRICS, [results[0].metrics]), study.titles[system]
        stem, caption = directory.path / f"{system}_table", f"{title} under perturbations."
        write_paper_table(stem, results, study.row_count, study.notes, keys, title=caption)
        print_table(results, keys, escape_controls(title), HEADINGS | SUMMARY_HEADINGS)
    write_curves(directory.path / "curves", study)
    contents = {
        "version": VERSION,
        "units": "percent",
        "row_count": study.row_count,
        "results": study.results,
        "notes": study.notes,
        "config": provenance.config,
        "hashes": {**provenance.hashes, "inputs": directory.input_hash},
        "versions": provenance.versions,
    }
    write_text(index_path, orjson.dumps(contents, str, orjson.OPT_INDENT_2).decode() + "\n")
    legend = f"+ marks a gain and ! a loss against the first row. {describe_statistics(results[0])}"
    for line in (legend, *study.notes, f"Results: {directory.path}"):
        print(escape_controls(line))
