"""`ablate --compare`: compare finished runs on the same records, from their predictions alone."""

import os
import string
from collections.abc import Sequence
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.base.text import escape_controls
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, SUMMARY_HEADINGS
from sgs.evaluation.results.comparing import OUTPUT_NAMES, RunOutput, compare_runs
from sgs.evaluation.results.reading import find_predictions_file
from sgs.report.table_files import write_paper_table, write_results, write_slice_tables
from sgs.report.tables import print_results


def run_comparison(
    arguments: Sequence[str], columns: Sequence[str], output_directory: Path, log_num: str | None
) -> int:
    outputs = parse_named_runs(arguments, output_directory)
    results, row_count, notes, counts_words, slices = compare_runs(outputs, columns)
    hashes = [(name, hash_file(path), system) for name, (path, system) in outputs.items()]
    directory = output_directory / (log_num or f"compare-{hash_values(hashes)[:8]}") / "comparison"
    headings = HEADINGS | SUMMARY_HEADINGS
    for name in headings:
        if counts_words and METRIC_SPECS[name].output == "tokens":
            headings[name] = headings[name].replace("Token", "Word")
    write_results(directory, results, row_count, notes, headings)
    write_paper_table(directory / "table_runs", results, row_count, notes, headings=headings)
    write_slice_tables(directory / "table_runs", slices, row_count, notes, headings)
    print_results(results, results[-1], row_count, notes, headings)
    print(escape_controls(f"Results: {directory}"))
    return 0


def parse_named_runs(arguments: Sequence[str], output_directory: Path) -> dict[str, RunOutput]:
    """Parse arguments of the form `[NAME=]RUN[:OUTPUT]`, and return the outputs by name.

    RUN is a path, or a `--log_num` under `output_directory`. NAME and RUN may contain `=` and `:`,
    so the longest RUN that exists is used.
    """
    if len(arguments) < 2:
        raise InputError("--compare needs a baseline and at least one other run.")
    outputs = {}
    for index, argument in enumerate(arguments):
        name, output = _parse_named_run(argument, output_directory)
        name = name or f"Run {string.ascii_uppercase[index] if index < 26 else index + 1}"
        if name in outputs:
            raise InputError(f"--compare has two runs named {name!r}. Rename one: NAME=RUN.")
        outputs[name] = output
    return outputs


def _parse_named_run(argument: str, output_directory: Path) -> tuple[str, RunOutput]:
    prefix, _, suffix = argument.rpartition(":")
    systems = {name: system for system in OUTPUT_NAMES for name in (system, OUTPUT_NAMES[system])}
    readings = [(argument, None), *([(prefix, systems[suffix])] if suffix in systems else [])]
    for text, system in readings:
        parts = text.split("=")
        for index in range(len(parts)):
            name, run = "=".join(parts[:index]), "=".join(parts[index:])
            for path in (os.path.expanduser(run), output_directory / run):  # noqa: PTH111
                if run and os.path.exists(path):  # noqa: PTH110
                    return name, RunOutput(find_predictions_file(path), system)
    raise InputError(
        f"There is no run at {argument}. Give `[NAME=]RUN[:OUTPUT]`, where RUN is "
        "OUTPUT_DIR/LOG_NUM of `sgs test`, and OUTPUT is detector, scene or fused."
    )
