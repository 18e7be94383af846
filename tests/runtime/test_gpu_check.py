import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("gpu_check")


@pytest.mark.slow
def test_the_check_passes_offline_with_an_empty_model_cache(tmp_path, device):
    options = ["--device", device, "--rows", "8", "--layers", "2"]
    result = subprocess.run(
        [sys.executable, BENCHMARKS / "gpu_check.py", *options],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"HAMMER: {device}, float32" in result.stdout
    assert result.stdout.count("Scoring 8 rows") == result.stdout.count("fused_score") == 2
    assert "not compared" not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("field", ["hammer_box", "cue_fg_bg", "fused_score"])
def test_the_comparison_rejects_swapped_rows_and_nan(gpu_check, field, capsys):
    random = np.random.default_rng(0)
    names = [*gpu_check.DETECTOR_FIELDS, "cue_fg_bg", "scene_score", "fused_score"]
    expected = {name: 0.5 + 1e-4 * random.normal(size=32) for name in names}
    expected |= dict.fromkeys(gpu_check.DECISION_FIELDS, [True] * 32)
    rounded = {**expected, field: expected[field].astype(np.float32)}
    assert gpu_check.compare_outputs(rounded, expected, "float32", "int8")
    for values in (np.roll(expected[field], 1), [None] * 32):
        assert not gpu_check.compare_outputs({**expected, field: values}, expected, "int8", "int8")
        (failure,) = (line for line in capsys.readouterr().out.splitlines() if "FAILED" in line)
        assert field in failure
