"""Time `sgs ablate` and the report on simulated stored outputs the size of DGM4's splits."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from simulated_run import simulate_run

from sgs.config import EvalConfig, parse_config
from sgs.evaluation.results.evaluation import evaluate_config
from sgs.evaluation.results.provenance import DGM4_TEST_ROWS
from sgs.evaluation.results.summary import summarize_evaluation
from sgs.report.html import write_report

DGM4_VAL_ROWS = 22_126
# No two of the 1,000 settings have the same weights, which is the most work.
FIVE = [0, 0.5, 1, 2, 4]
WEIGHTS = {"fg_text": FIVE, "bg_text": FIVE, "fg_bg": FIVE, "backdrop": [0.1, 0.2, 0.3, *FIVE]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=DGM4_TEST_ROWS)
    parser.add_argument("--rules", nargs="+", default=["gated", "sum", "logistic"])
    args = parser.parse_args()
    rows = args.rows
    tune_rows = rows * DGM4_VAL_ROWS // DGM4_TEST_ROWS
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        keys = simulate_run(directory, {"test": rows, "val": tune_rows})
        keys["val_file"], tune_file = keys["val_file"]
        modes = {f"tuned on {tune_rows:,} more": tune_file, "cross-validated": []}
        for rule, (title, tuning) in product(args.rules, modes.items()):
            ablation = {"tune_file": tuning, "grid": {"weights": WEIGHTS, "rule": rule}}
            (config := directory / "config.yaml").write_text(
                json.dumps(keys | {"ablation": ablation})
            )
            command = [sys.executable, Path(__file__).parents[1] / "tools/ablate.py", "-l", "run"]
            command += ["--config", config, "--output_dir", directory / "results"]
            started, used = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(command, check=True, capture_output=True)
            seconds, cpu = time.perf_counter() - started, sum(os.times()[2:4]) - used
            size = (directory / "results/run/ablation/report_all.html").stat().st_size / 1e6
            print(f"1,000 settings of {rule} over {rows:,} rows, {title}:", end=" ")
            print(f"{seconds:.1f} s ({cpu:.1f} s of CPU), report {size:.1f} MB")

        evaluation = evaluate_config(parse_config(EvalConfig, keys), directory / "results")
        summary, started = summarize_evaluation(evaluation), time.perf_counter()
        write_report(report := directory / "report.html", evaluation, summary)
        seconds = time.perf_counter() - started
        print(f"The report of `test`: {seconds:.1f} s, {report.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
