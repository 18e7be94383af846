"""`ablate --compare`: compare finished runs on the same records, from their predictions alone."""

import string
from collections.abc import Sequence
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.base.text import escape_controls
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, SUMMARY_HEADINGS
from sgs.evaluation.results.comparing import compare_runs
from sgs.evaluation.results.reading import find_predictions_file
from sgs.report.table_files import write_paper_table, write_results
from sgs.report.tables import print_results


def run_comparison(arguments: Sequence[str], output_directory: Path, log_num: str | None) -> int:
    paths = parse_named_runs(arguments)
    results, row_count, notes, counts_words = compare_runs(paths)
    hashes = [(name, hash_file(path)) for name, path in paths.items()]
    directory = output_directory / (log_num or f"compare-{hash_values(hashes)[:8]}") / "comparison"
    headings = HEADINGS | SUMMARY_HEADINGS
    for name in headings:
        if counts_words and METRIC_SPECS[name].output == "tokens":
            headings[name] = headings[name].replace("Token", "Word")
    write_results(directory, results, row_count, notes, headings)
    write_paper_table(directory / "table_runs", results, row_count, notes, headings=headings)
    print_results(results, results[-1], row_count, notes, headings)
    print(escape_controls(f"Results: {directory}"))
    return 0


def parse_named_runs(arguments: Sequence[str]) -> dict[str, Path]:
    """Return the predictions files by name. An argument is `NAME=RUN`, or a run's path."""
    if len(arguments) < 2:
        raise InputError("--compare needs a baseline and at least one other run.")
    paths = {}
    for index, argument in enumerate(arguments):
        name, _, path = argument.partition("=")
        if not path or Path(argument).exists():
            name, path = (
                f"Run {string.ascii_uppercase[index] if index < 26 else index + 1}",
                argument,
            )
        if name in paths:
            raise InputError(f"--compare has two runs named {name!r}. Rename one: NAME=RUN.")
        paths[name] = find_predictions_file(path)
    return paths
