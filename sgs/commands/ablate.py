"""Sweep fusion settings over a run's stored outputs, or compare finished runs."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.base.text import escape_controls
from sgs.commands import options
from sgs.commands.ablation_files import write_study
from sgs.commands.compare import run_comparison
from sgs.commands.inputs import resolve_inputs
from sgs.commands.regions_table import check_regions_inputs, write_regions_table
from sgs.commands.repeating import RunArguments, enter_config
from sgs.config import EvalConfig
from sgs.data.record import PRISTINE, Record
from sgs.data.records import read_records
from sgs.evaluation.ablation.config import Ablation, AblationConfig
from sgs.evaluation.ablation.grid import Grid, export_setting
from sgs.evaluation.ablation.study import Study
from sgs.evaluation.ablation.sweep import Sweep
from sgs.evaluation.ablation.tuning import Tuner
from sgs.evaluation.inference.items import Item, assign_item_groups
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.run import Inference, run_inference
from sgs.evaluation.results.evaluation import Evaluation, check_inputs
from sgs.evaluation.results.provenance import hash_inputs
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.evaluation.results.slices import PairedRows
from sgs.evaluation.results.summary import summarize_evaluation
from sgs.fusion.outputs import BoolArray
from sgs.report.html import write_report
from sgs.report.plots import write_plots
from sgs.report.tables import RULE_METRICS, describe_setting, print_results, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser, default="ablation", accepts_run=True)
    options.add_model_arguments(parser)
    options.add_output_arguments(parser)
    options.add_recompute_argument(parser)
    options.add_slices_argument(parser)
    parser.add_argument(
        "--compare",
        nargs="+",
        action="extend",
        metavar="[NAME=]RUN[:OUTPUT]",
        help="instead of a sweep, compare finished runs on the same records with the first; "
        "OUTPUT is detector, scene or fused",
    )


def run(args: argparse.Namespace) -> int:
    if args.compare:
        if args.overrides:
            raise InputError(f"--compare takes runs and no config keys: {args.overrides[0]}")
        if args.recompute:
            raise InputError("--compare runs no model, so it does not take --recompute.")
        return run_comparison(args.compare, args.slices or (), args.output_dir, args.log_num)
    with enter_config(AblationConfig, args) as arguments:
        return run_ablation(arguments, args.log_num)


def run_ablation(arguments: RunArguments[AblationConfig], log_num: str | None) -> int:
    """Run the ablation and write its results. Return the exit status: 1 if any row has an error."""
    config_name, output_dir = arguments.config_name, arguments.output_directory
    config = resolve_inputs(arguments.config, output_dir, log_num)
    pipeline, test_items, tune_items, grid, notes = _prepare_inputs(config)

    tune = run_inference(tune_items, pipeline, output_dir) if tune_items else None
    test = run_inference(test_items, pipeline, output_dir)
    test_hash, tune_hash = (
        run and hash_inputs(run, config, pipeline.fusion) for run in (test, tune)
    )
    tune_files = [hash_file(entry.path) for entry in config.ablation.tune_file]
    input_hash = hash_values(test_hash, tune_hash, tune_files, grid.hashes)
    directory = RunDirectory.build(config, config_name, output_dir, log_num, input_hash)
    directory = replace(directory, path=directory.path.with_name("ablation"))
    with directory.acquire_lock():
        if tune and tune.errors:
            first = next(iter(tune.errors.values()))
            notes.append(
                f"{len(tune.errors):,} tuning rows could not be scored. The first: {first}"
            )
        items = list(compress(test.items, test.labels.known))
        _require_scored(test, "labelled", test.labels.known)
        labels = (tune or test).labels
        _require_scored(tune or test, "pristine", labels.known & ~labels.fake)
        _require_scored(tune or test, "fake", labels.known & labels.fake)
        testing, tuning = _build_sweep(test), _build_sweep(tune) if tune else None
        name = pipeline.detector.name if pipeline.detector else None
        study = Study.run(grid, Tuner(config, name, testing, assign_item_groups(items), tuning))
        keys = config.model_dump(mode="json", exclude_unset=True, exclude={"ablation"})
        keys["fusion"] = export_setting(study.chosen)
        chosen = Evaluation.build(test, EvalConfig(**keys), study.chosen)
        summary = summarize_evaluation(chosen)
        summary["hashes"]["inputs"] = input_hash
        study = replace(study, notes=[*study.notes, *notes])
        directory.archive_superseded(directory.path / "ablation.json", directory.path.glob("[!.]*"))
        headline = config.method_name or study.headline.name
        paired = PairedRows(
            {
                grid.names[0]: testing.evaluate_setting(grid.settings[0]),
                headline: study.headline_row_metrics,
            },
            [item.record for item in items],
            [item.image_sha256 for item in items],
            config.ablation.resamples,
            config.ablation.seed,
        )
        write_study(directory, study, paired, keys, summary)
        plots = write_plots(directory.path, study)
        report = directory.get_path("report", ".html")
        if config.report:
            write_report(report, chosen, summary, study=study, plots=plots)
        _print_study(study, len(items), summary["notes"])
        if (ablation := config.ablation).regions:
            write_regions_table(test, directory.path, output_dir, ablation.resamples, ablation.seed)
    print(escape_controls(f"Results: {directory.path}"))
    if config.report:
        print(escape_controls(f"Report: {report}"))
    flags = "--output_dir", str(output_dir), "--config", str(directory.path / "chosen.yaml")
    command = f"sgs test {shlex.join(flags)}"
    if arguments.repeated_metrics:  # The config's paths start at the repeated run's directory.
        command = f"cd {shlex.quote(str(Path.cwd()))} && {command}"
    print(escape_controls(f"To repeat the chosen setting: {command}"))
    return 1 if test.errors or (tune and tune.errors) else 0


def _build_sweep(inference: Inference) -> Sweep:
    classes = [item.record.fake_cls for item in inference.items]
    return Sweep(inference.outputs, inference.labels, classes)


def _print_study(study: Study, row_count: int, run_notes: Sequence[str]) -> None:
    choice = describe_setting(export_setting(study.chosen))
    if not study.chosen.get_weights():
        choice = f"{study.grid.names[0]}. No allowed setting with a cue has a higher objective"
    notes = [f"Chosen: {choice}.", *study.notes, *run_notes]
    print_results(study.results, study.headline, row_count, notes)
    if rules := study.tables.get("rules"):
        print_table(rules, RULE_METRICS, "Rule, tuned")


def _prepare_inputs(
    config: AblationConfig,
) -> tuple[Pipeline, list[Item], list[Item], Grid, list[str]]:
    """Validate the inputs before any model loads, and return what the ablation runs on."""
    if config.sgs is None:
        raise InputError("There is nothing to sweep: set `sgs=true`, or enable scorers or tables.")
    problems: list[str] = []
    # Any setting may need the detector on any row, so it is never skipped. Grid checks the rest.
    fusion = config.fusion.model_copy(update={"rule": "gated", "cascade": "flag", "weights": {}})
    with collect_errors(problems):
        records, pipeline = check_inputs(config.model_copy(update={"fusion": fusion}))
        assert pipeline.fusion is not None
        detector_name = pipeline.detector.name if pipeline.detector else None
        grid = Grid.build(config, pipeline.fusion.kinds, detector_name)
        if config.method_name in grid.names:
            raise InputError(f"method_name {config.method_name!r} is the name of another row.")
    with collect_errors(problems):
        tune_records = _read_tuning_records(config)
    raise_problems(problems)
    if all(record.fake_cls is None for record in records):
        raise InputError("An ablation needs labels, and no row of `val_file` has a `fake_cls`.")
    if config.ablation.regions:
        check_regions_inputs(config, records)
    items = pipeline.create_items(records)
    if tune_records is None:
        _check_tuning_classes(items, "val_file", config.ablation)
        return pipeline, items, [], grid, []
    tune_items = pipeline.create_items(tune_records)
    groups = assign_item_groups([*items, *tune_items])
    is_disjoint = ~np.isin(groups[len(items) :], groups[: len(items)])
    kept = [replace(item, row=row) for row, item in enumerate(compress(tune_items, is_disjoint))]
    if not kept:
        raise InputError(
            "Every row of `ablation.tune_file` shares an id or an image with `val_file`. Use "
            "other rows, divide one file with `split: tune` and `split: test`, or set "
            "`ablation.tune_file=null` to cross-validate."
        )
    pipeline.join_tables([item.record for item in (*items, *kept)])  # Keys must be unambiguous.
    _check_tuning_classes(kept, "ablation.tune_file", config.ablation)
    shared = len(tune_items) - len(kept)
    notes = [f"{shared:,} tuning rows are left out, as `val_file` has their ids or images too."]
    return pipeline, items, kept, grid, notes if shared else []


def _read_tuning_records(config: AblationConfig) -> list[Record] | None:
    if not config.ablation.tune_file:
        return None
    for table in config.score_tables:
        if "row" in table.on:
            raise InputError(
                f"{table.path} is joined on `row`, which cannot tell `val_file`'s rows from "
                "`ablation.tune_file`'s. Join it `on: [image, text]` or `on: id`."
            )
    try:
        return read_records(config, config.ablation.tune_file)
    except InputError as error:
        where = "ablation.tune_file (set it to null to cross-validate instead)"
        raise_problems([f"{where}: {problem}" for problem in error.problems or [str(error)]])
        raise


def _check_tuning_classes(items: Sequence[Item], key: str, ablation: Ablation) -> None:
    """Raise InputError unless `items` have pristine rows, fakes, and the objective's types."""
    classes = {item.record.fake_cls for item in items if item.record.fake_cls}
    if PRISTINE not in classes:
        raise InputError(
            f"`{key}` has no pristine row, so false alarms cannot be capped and flagging "
            "everything would win. Add authentic photos, such as DGM4's with `only: orig`."
        )
    if classes == {PRISTINE}:
        raise InputError(
            f"`{key}` has no fake row, so no setting can be better than flagging nothing. Add "
            "manipulated rows, such as those that `sgs swap_scenes` makes."
        )
    for term, (_, fake_cls) in ablation.typed_terms.items():
        if fake_cls not in classes:
            raise InputError(
                f"ablation.objective: {term} needs rows of the type {fake_cls}, and `{key}` has "
                f"only {', '.join(sorted(classes))}."
            )


def _require_scored(inference: Inference, kind: str, rows: BoolArray) -> None:
    if not rows.any():
        first = next(iter(inference.errors.values()))
        raise InputError(f"None of the {kind} rows could be scored. The first error: {first}")
