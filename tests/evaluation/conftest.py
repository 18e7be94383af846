import json
import runpy
from pathlib import Path

import pytest

from sgs.cli import main

SIMULATED_RUN = Path(__file__).parents[2] / "benchmarks/simulated_run.py"


class Simulated:
    """Stored outputs for a test and a validation split. Running a model on them would fail."""

    def __init__(self, directory):
        self.directory, self.results = directory, directory / "results"
        keys = runpy.run_path(str(SIMULATED_RUN))["simulate_run"](
            directory, {"test": 400, "val": 300}
        )
        self.test, self.val = keys["val_file"]
        self.keys = {**keys, "val_file": self.test, "report": False}

    def run(self, command, name, *arguments, **keys):
        config = self.directory / f"{name}.yaml"
        config.write_text(json.dumps({**self.keys, **keys}))
        return self.run_config(command, config, name, *arguments)

    def run_config(self, command, config, name, *arguments):
        output = ["--output_dir", str(self.results), "--log_num", name]
        return main([command, "--config", str(config), *output, *arguments])

    def metrics(self, name):
        return json.loads((self.results / name / "evaluation/metrics_all.json").read_text())

    def ablation(self, name):
        return json.loads((self.results / name / "ablation/ablation.json").read_text())


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    return Simulated(tmp_path_factory.mktemp("simulated"))
