"""`sgs test --config RUN_DIRECTORY`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from sgs.cli import main
from sgs.evaluation.results.provenance import read_commit

RULE = """
from sgs.fusion.rule import FusionRule

class Unchanged(FusionRule):
    def fuse_binary_logits(self, inputs):
        return inputs.base.binary_logits
"""


@pytest.fixture
def project(simulated, tmp_path, monkeypatch):
    """A directory with the run `out/first`, whose config has only relative paths of its own."""
    project = tmp_path / "project"
    shutil.copytree(simulated.results / "outputs", project / "out/outputs")
    shutil.copytree(simulated.directory / "DGM4", project / "DGM4")
    shutil.copy(simulated.keys["checkpoint"], project / "weights")
    (project / "rule.py").write_text(RULE)
    keys = {"val_file": "DGM4/metadata/test.json", "checkpoint": "weights", "limit": 60}
    (project / "c.yaml").write_text(json.dumps({**simulated.keys, **keys}))
    monkeypatch.chdir(project)
    output = ["--output_dir", "out", "-l", "first", "--test_epoch", "7"]
    assert main(["test", "--config", "c.yaml", *output, "fusion.rule=rule.py:Unchanged"]) == 0
    (project / "c.yaml").unlink()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return project


@pytest.mark.parametrize("change", ["none", "moved", "no working_directory"])
def test_a_run_repeats_from_another_directory(project, capsys, change):
    if change == "moved":
        project = project.rename(project.with_name("moved"))
    original = project / "out/first/evaluation"
    if change == "no working_directory":  # As in version 0.1.0.
        metrics = json.loads((original / "metrics_all.json").read_text())
        del metrics["working_directory"], metrics["hashes"]["detector"]
        metrics["hammer"]["OF1"] += 1e-14
        (original / "metrics_all.json").write_text(json.dumps(metrics))
    assert main(["test", "--config", f"../{project.name}/out/first"]) == 0
    assert "The metrics equal those of the repeated run." in capsys.readouterr().out
    (repeated,) = project.glob("out/repeat-*/evaluation")
    for name in ("predictions_all.jsonl", "results_all.txt", "table_all.csv"):
        assert (repeated / name).read_bytes() == (original / name).read_bytes()
    assert Path.cwd().name == "elsewhere" and not any(Path.cwd().iterdir())


def test_a_path_in_an_override_starts_at_the_current_directory(project, capsys):
    records = json.loads((project / "DGM4/metadata/test.json").read_text())
    Path("mine.json").write_text(json.dumps(records[100:130]))
    overrides = ["val_file=mine.json", "data_root=../project", "dataset=dgm4"]
    assert main(["test", "--config", str(project / "out/first"), "-l", "other", *overrides]) == 0
    assert "differ from those of the repeated run. Changed: val_file" in capsys.readouterr().out
    metrics = json.loads((project / "out/other/evaluation/metrics_mine.json").read_text())
    assert metrics["rows"]["total"] == 30


def test_a_directory_that_is_not_a_whole_run_is_refused(project, capsys):
    (project / "out/first/evaluation/metrics_all.json").write_text("{")
    for path, message in ((project, "There is no run at"), (project / "out/first", "malformed")):
        assert main(["test", "--config", str(path)]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_commit_is_that_of_the_checkout_and_marks_changes(tmp_path):
    def run_git(*arguments):
        options = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *options, *arguments], cwd=tmp_path, text=True)

    (file := tmp_path / "package/a.py").parent.mkdir()
    file.write_text("1")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "a"], ["tag", "-am", "v", "v1"]):
        run_git(*arguments)
    commit = run_git("rev-parse", "HEAD").strip()
    assert read_commit(tmp_path) == commit
    assert read_commit(file.parent) is None  # A package that is installed inside another project.
    file.write_text("22")
    assert read_commit(tmp_path) == f"{commit}-dirty"
