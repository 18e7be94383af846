"""The fitted rule: its file, its detector, its printed rates; and users' rules."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from sgs.cli import main
from sgs.config import EvalConfig, load_config
from sgs.fusion.logistic import LogisticModel

pytestmark = pytest.mark.slow

MUTATING_RULE = """
from sgs.fusion.rule import FusionRule

class Mine(FusionRule):
    def fuse_binary_logits(self, inputs):
        logits = inputs.base.binary_logits
        logits[:, 1] *= -1
        for values in (inputs.scores, inputs.excess, inputs.scene.cues["mine"]):
            values[:] = 0
        return logits
"""


def write_data_set(directory, row_count, seed):
    """Write records (70% fake), a detector table and a cue table. Return their config keys."""
    directory.mkdir()
    random = np.random.default_rng(seed)
    is_fake = random.random(row_count) < 0.7
    records = []
    for row, label in enumerate(np.where(is_fake, "face_swap", "orig")):
        Image.new("RGB", (2, 2), (row % 256, row // 256, seed)).save(directory / f"{row}.png")
        records.append({"image": f"{row}.png", "text": "a b", "fake_cls": label})
    (directory / "data.json").write_text(json.dumps(records))
    for name, scores in (("detector", 1.5 * is_fake - 2), ("cue", 0.5 * is_fake)):
        lines = [f"{i},{s}" for i, s in enumerate(scores + random.normal(size=row_count))]
        (directory / f"{name}.csv").write_text("\n".join(["row,score", *lines]))
    return {
        "val_file": directory / "data.json",
        "detector_table": {"path": directory / "detector.csv", "scale": "logit"},
        "sgs": {"head": False, "tables": {"mine": directory / "cue.csv"}},
    }


RAW_CUE = {"weights": {"mine": 1}, "threshold": 0.5}


@pytest.fixture
def fit_rule(run_test, tmp_path):
    def fit(*data_sets, flags=()):
        """Run `calibrate --rule logistic`. Return its exit status, and the `fusion` keys."""
        runs = [
            run_test(name=f"fit{i}", fusion=RAW_CUE, **keys) for i, keys in enumerate(data_sets)
        ]
        arguments = ["--rule", "logistic", "--out", str(tmp_path / "c.json"), *flags]
        arguments += ["--false_alarm_rate", "10%", "--run", *(str(run.directory) for run in runs)]
        files = {"calibration": tmp_path / "c.json", "rule_file": tmp_path / "c-logistic.json"}
        return main(["calibrate", *arguments]), {"rule": "logistic", **files}

    return fit


def test_calibrate_prints_the_rates_that_the_rule_gives(run_test, fit_rule, tmp_path, capsys):
    keys = write_data_set(tmp_path / "tune", 600, 0)
    _, fusion = fit_rule(keys)
    printed = capsys.readouterr().out
    assert "expected 10.0%" not in printed
    new_keys = write_data_set(tmp_path / "test", 600, 1)
    new_rows = run_test("fusion.allow_other_detector=true", fusion=fusion, **new_keys).rows
    tuning_rows = run_test(name="tuning", fusion=fusion, **keys).rows
    for label in ("orig", "face_swap"):
        match = re.search(rf"([\d.]+)% .* {label} rows \(Detector alone: ([\d.]+)%\)", printed)
        rule_rate = np.mean([row["fused_flag"] for row in new_rows if row["fake_cls"] == label])
        alone = np.mean([row["hammer_flag"] for row in tuning_rows if row["fake_cls"] == label])
        assert rule_rate > 0.25
        assert float(match[1]) == pytest.approx(100 * rule_rate, abs=7)
        assert float(match[2]) == pytest.approx(100 * alone, abs=0.051)


def test_a_rule_is_refused_with_another_table(run_test, fit_rule, tmp_path, capsys):
    keys, other_keys = (write_data_set(tmp_path / str(seed), 60, seed) for seed in (0, 1))
    _, fusion = fit_rule(keys)
    assert run_test(fusion=fusion, **other_keys).status == 2
    assert "fusion.allow_other_detector" in capsys.readouterr().err
    keys["detector_table"]["path"] = shutil.copy(keys["detector_table"]["path"], tmp_path / "m.csv")
    assert run_test("batch_size_val=3", "device=cpu", fusion=fusion, **keys).status == 0
    assert fit_rule(keys, other_keys, flags=["--overwrite"])[0] == 2
    assert fit_rule(keys, other_keys, flags=["--overwrite", "--allow_other_detector"])[0] == 0
    assert run_test(fusion=fusion, **other_keys).status == 0


def test_a_rule_is_refused_with_another_checkpoint(run_test, fit_rule, tiny, tmp_path):
    keys = write_data_set(tmp_path / "data", 60, 0) | tiny | {"detector_table": None}
    _, fusion = fit_rule(keys)
    keys["checkpoint"] = shutil.copy(tiny["checkpoint"], tmp_path / "moved.pth")
    assert run_test(fusion=fusion, **keys).status == 0
    keys["checkpoint"].write_bytes(keys["checkpoint"].read_bytes() + b"\n")
    assert run_test(fusion=fusion, **keys).status == 2


def test_a_rule_of_version_1_gives_its_recorded_scores(run_test, reference, tmp_path, capsys):
    directory = reference / "logistic-1"
    assert LogisticModel.load(directory / "c-logistic.json").version == 1
    files = {"calibration": directory / "c.json", "rule_file": directory / "c-logistic.json"}
    keys = write_data_set(tmp_path / "data", 40, 0) | {"fusion": {"rule": "logistic", **files}}
    expected = json.loads((directory / "fused_scores.json").read_text())
    assert [row["fused_score"] for row in run_test(**keys).rows] == pytest.approx(expected)
    assert run_test("detector_table.name=Other", **keys).status == 2
    assert "fitted with the detector Detector" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["fusion.rule_file=missing.json"], "there is no file missing.json"),
        (["fusion.rule_file=missing.json", "fusion.rule=logistic", "hammer=false"], "no file"),
        ([f"fusion.rule_file={__file__}"], "no effect with fusion.rule=gated"),
        ([f"fusion.calibration={__file__}", "fusion.raw_cues=true"], "calibration has no effect"),
        (["fusion.false_alarm_rate=0.1", "fusion.threshold=1"], "false_alarm_rate has no effect"),
    ],
)
def test_an_unused_fusion_key_is_refused(run_test, tmp_path, capsys, overrides, message):
    keys = write_data_set(tmp_path / "data", 4, 0)
    assert run_test(*overrides, fusion=RAW_CUE, **keys).status == 2
    assert message in capsys.readouterr().err


def test_an_override_may_disable_a_key_of_the_config_file(tmp_path):
    (path := tmp_path / "chosen.yaml").write_text("fusion: {false_alarm_rate: 0.05}")
    assert load_config(EvalConfig, path, ["fusion.threshold=3"]).fusion.threshold == 3


def test_a_rule_that_writes_to_its_inputs_changes_only_the_fused_outputs(run_test, tmp_path):
    keys = write_data_set(tmp_path / "data", 40, 0) | {"fusion": RAW_CUE}
    (tmp_path / "mine.py").write_text(MUTATING_RULE)
    expected = run_test(name="gated", **keys).metrics
    metrics = run_test(f"fusion.rule={tmp_path}/mine.py:Mine", **keys).metrics
    for name in ("hammer", "scene", "cues"):
        assert metrics[name] == expected[name]
    assert metrics["fused"]["AUC_cls"] == pytest.approx(100 - expected["hammer"]["AUC_cls"])


def test_the_input_hash_covers_a_rule_s_imports(run_test, tmp_path):
    keys = write_data_set(tmp_path / "data", 4, 0) | {"fusion": RAW_CUE}
    (tmp_path / "mine.py").write_text(f"{MUTATING_RULE}\ndef load():\n    import my_rule_helper")
    hashes = set()
    for source in ("WEIGHT = 1", "WEIGHT = 2"):
        (tmp_path / "my_rule_helper.py").write_text(source)
        run = run_test(f"fusion.rule={tmp_path}/mine.py:Mine", **keys)
        hashes.add(run.metrics["hashes"]["inputs"])
    assert len(hashes) == 2
