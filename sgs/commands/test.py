"""Evaluate a detector, the scene head and their fusion on a data set."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.commands.inputs import resolve_inputs
from sgs.commands.repeating import RunArguments, describe_repeat, enter_config
from sgs.config import EvalConfig
from sgs.evaluation.results.evaluation import Evaluation, check_inputs, infer_records
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.evaluation.results.summary import summarize_evaluation
from sgs.report.paper import write_tables
from sgs.report.table_files import write_paper_table, write_slice_tables
from sgs.report.terminal import print_summary
from sgs.runtime.processes import join_process_group


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser, accepts_run=True)
    options.add_model_arguments(parser)
    options.add_output_arguments(parser)
    options.add_recompute_argument(parser)
    options.add_slices_argument(parser)
    parser.add_argument(
        "--test_epoch",
        help="without --checkpoint, load OUTPUT_DIR/LOG_NUM/checkpoint_TEST_EPOCH.pth "
        "(default: best; 49 for CSCL)",
    )
    parser.add_argument(
        "--check", action="store_true", help="check the config, records and images, then stop"
    )
    options.add_launcher_arguments(parser)
    # The original's test takes these too, and they change nothing there either.
    for flag in ("--seed", "--resume", "--model_save_epoch"):
        parser.add_argument(flag, help=argparse.SUPPRESS)
    parser.add_argument("--token_momentum", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    with enter_config(EvalConfig, args) as arguments:
        return run_test(arguments, args.log_num, args.test_epoch, check_only=args.check)


def run_test(
    arguments: RunArguments[EvalConfig], log_num: str | None, epoch: str | None, *, check_only: bool
) -> int:
    """Evaluate and write the results. Return the exit status: 1 if any row has an error."""
    config_name, output_dir = arguments.config_name, arguments.output_directory
    epoch = epoch or arguments.epoch or arguments.config.default_epoch
    config = resolve_inputs(arguments.config, output_dir, log_num, epoch)
    records, pipeline = check_inputs(config)
    if check_only:
        pipeline.join_tables(records)
        images = "every image exists" if pipeline.needs_images else "no model needs their images"
        print(f"The config and {len(records):,} records are in order, and {images}.")
        return 0
    with join_process_group() as processes:
        inference = infer_records(records, pipeline, output_dir, processes=processes)
    if not processes.is_main:
        return 0
    pipeline.models.clear()  # Free their memory before building the results.
    evaluation = Evaluation.build(inference, config, pipeline.fusion)
    input_hash = evaluation.provenance.hashes["inputs"]
    directory = RunDirectory.build(config, config_name, output_dir, log_num, input_hash)
    with directory.acquire_lock():
        summary = summarize_evaluation(evaluation)
        directory.write(evaluation, summary, epoch)
        if evaluation.comparisons:
            _write_metric_tables(directory.get_path("table", ""), evaluation, config.slices)
        print_summary(summary)
        if arguments.repeated_metrics:
            print(escape_controls(describe_repeat(arguments.repeated_metrics, summary)))
        if config.paper_tables:
            write_tables(evaluation, inference, directory)
        print(escape_controls(f"Results: {directory.path}"))
        if config.report:
            from sgs.report.html import write_report  # Matplotlib takes 0.3 s to import.

            write_report(report := directory.get_path("report", ".html"), evaluation, summary)
            print(escape_controls(f"Report: {report}"))
    return 1 if evaluation.errors else 0


def _write_metric_tables(stem: Path, evaluation: Evaluation, columns: Sequence[str]) -> None:
    row_count, notes = int(evaluation.is_in_metrics.sum()), evaluation.provenance.notes
    write_paper_table(stem, evaluation.comparisons, row_count, notes)
    slices = evaluation.paired_rows.compare_slices(columns, evaluation.is_in_metrics)
    write_slice_tables(stem, slices, row_count, notes)
