"""`ablation.regions`: write the table that compares the scene head with other regions."""

from collections.abc import Sequence
from pathlib import Path

from sgs.config import EvalConfig
from sgs.data.record import Record
from sgs.evaluation.ablation.regions import (
    ALL_FAKES,
    compare_region_variants,
    get_head_config,
    score_region_variants,
)
from sgs.evaluation.inference.labels import check_both_classes
from sgs.evaluation.inference.run import Inference
from sgs.report.table_files import write_paper_table
from sgs.report.tables import print_table

METRICS = ("AUC_cls", "matched_recall", "false_alarm_rate")
METHOD = (
    "Each row is the scene score alone, with a threshold set on these pristine samples. The four "
    "rows of the head share the calibration and the cue weights of the full head."
)


def check_regions_inputs(config: EvalConfig, records: Sequence[Record]) -> None:
    """Raise InputError if the scene head is off, or `records` lacks a class. No model loads."""
    get_head_config(config)
    check_both_classes(records, "The records of `val_file`")


def write_regions_table(
    inference: Inference,
    table_directory: Path,
    output_directory: Path | None,
    resamples: int = 1000,
    seed: int = 0,
) -> None:
    """Write and print `regions_table`. The variants' outputs are stored in `output_directory`."""
    scored = (item.record for item in inference.items if item.row not in inference.errors)
    check_both_classes(scored, "The scored rows")
    scores = score_region_variants(inference, output_directory, seed)
    tables = compare_region_variants(inference, scores, resamples, seed)
    notes = [*inference.pipeline.list_detector_notes(), *inference.read_summary.notes]
    for kind, (results, row_count) in tables.items():
        suffix = "" if kind == ALL_FAKES else f"_{kind.replace('&', '-')}"
        title = f"The scene head against other regions, on {kind} fakes. {METHOD}"
        stem = table_directory / f"regions_table{suffix}"
        write_paper_table(stem, results, row_count, notes, METRICS, title=title)
    print_table(tables[ALL_FAKES][0], METRICS, "Regions")
