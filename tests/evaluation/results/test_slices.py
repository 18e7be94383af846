import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from sgs import load_run
from sgs.cli import main
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.summary import summarize_evaluation

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def val_file(simulated):
    """Two CSV files with further columns. Only the first has pristine rows."""
    records = pd.DataFrame(json.loads(Path(simulated.test).read_text()))
    records["News Topic"] = ["Sport", " sport", "R&D λ", ""] * 100
    records["type"] = ["photo", "scan"] * 200
    is_scene = records.fake_cls == "scene_mismatch"
    paths = [Path(simulated.test).with_name(name) for name in ("edits.csv", "scenes.csv")]
    for path, part in zip(paths, (records[~is_scene], records[is_scene]), strict=True):
        part.rename(columns={"fake_cls": "verdict"}).to_csv(path, index=False)
    return [{"path": str(path), "columns": {"fake_cls": "verdict"}} for path in paths]


@pytest.fixture(scope="module")
def directory(simulated, val_file):
    slices = ["type", "val_file", "News Topic", "column:type", "verdict"]
    keys = {"val_file": val_file, "slices": slices, "method_name": "Ours"}
    assert simulated.run("test", "sliced", **keys) == 0
    return simulated.results / "sliced/evaluation"


def read_slice_table(directory, column):
    return pd.read_csv(directory / f"table_edits.by_{column}.csv", index_col=["slice", "name"])


def test_the_type_table_equals_scikit_learn_and_the_metrics_file(directory):
    run, table = load_run(directory), read_slice_table(directory, "type")
    slices = json.loads((directory / "metrics_edits.json").read_text())["slices"]["type"]
    assert len(table) == 2 * len(slices) == 14
    for fake_cls, rows in run[run.fake_cls != "orig"].groupby("fake_cls"):
        ranked, row = run[run.fake_cls.isin([fake_cls, "orig"])], table.loc[fake_cls, "Ours"]
        auc = roc_auc_score(ranked.fake_cls != "orig", ranked.fused_score)
        assert (row.AUC_cls, row.ACC_cls) == pytest.approx(
            (100 * auc, 100 * rows.fused_flag.mean())
        )
        assert row.AUC_cls_low <= row.AUC_cls_diff <= row.AUC_cls_high
        for key in ("AUC_cls", "ACC_cls", "IOU_score"):
            assert row[key] == pytest.approx(slices[fake_cls]["fused"][key])


def test_any_column_slices_the_run_and_is_stored(directory):
    metrics = json.loads((directory / "metrics_edits.json").read_text())
    counts = {k: {v: s["rows"] for v, s in part.items()} for k, part in metrics["slices"].items()}
    assert counts["News Topic"] == {
        "R&D λ": 100,
        next(v for v in counts["News Topic"] if "port" in v): 200,
    }
    assert counts["column:type"] == {"photo": 200, "scan": 200}
    assert counts["verdict"] == counts["type"]
    assert counts["val_file"]["scenes.csv"] == counts["type"]["scene_mismatch"]
    assert json.loads(json.dumps(summarize_evaluation(Evaluation.load(directory)))) == metrics
    latex = (directory / "table_edits.by_News_Topic.tex").read_text()
    assert r"R\&D $\lambda$ (100) & HAMMER" in latex and "other 100 samples have no value" in latex


def test_a_slice_equals_the_run_that_is_filtered_to_it(simulated, val_file, directory):
    assert simulated.run("test", "filtered", "where.news_topic=SPORT", val_file=val_file) == 0
    expected = pd.read_csv(simulated.results / "filtered/evaluation/table_edits.csv")
    actual = read_slice_table(directory, "News_Topic").drop("R&D λ").reset_index()
    pd.testing.assert_frame_equal(actual[expected.columns[1:]], expected.drop(columns="name"))


def test_an_overall_figure_has_one_p_value_in_every_slice(directory):
    overall = Evaluation.load(directory).comparisons[1]
    by_type, by_file = (read_slice_table(directory, name) for name in ("type", "val_file"))
    for row, keys, overall_key in (
        (by_type.loc["orig", "Ours"], ["false_alarm_rate", "ACC_cls"], "false_alarm_rate"),
        (by_type.loc["scene_mismatch", "Ours"], ["ACC_cls"], "scene_recall"),
        (by_file.loc["edits.csv", "Ours"], ["false_alarm_rate"], "false_alarm_rate"),
    ):
        for key in keys:
            assert row[f"{key}_p_holm"] == pytest.approx(overall.p_values[overall_key], rel=1e-9)
            assert row[f"{key}_low"] <= row[f"{key}_diff"] <= row[f"{key}_high"]
            assert row[f"{key}_diff"] != 0


def test_filters_combine_and_apply_before_the_limit(simulated, val_file):
    where = {"outlet": ["bbc", "guardian"], "val_file": "edits.csv", "type": "face_swap"}
    assert simulated.run("test", "where", val_file=val_file, where=where, limit=5) == 0
    run = load_run(simulated.results / "where")
    assert run.fake_cls.tolist() == ["face_swap"] * 5
    outlets = [["bbc", "guardian", None, None][int(item[4:]) % 4] for item in run.id]
    assert run.slice_outlet.tolist() == outlets


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("slices=news_topc", "has a column 'news_topc'. Did you mean 'news_topic'?"),
        ("where.absent=1", "`where`: no file of `val_file` has a column 'absent'"),
        ("where.outlet=cnn", "no row has the value 'cnn'. Its most frequent values are: "),
        ("where={type: orig, val_file: scenes.csv}", "no row matches all of type, val_file"),
        ("slices=image", "has 400 distinct values"),
        ("method_name=HAMMER", "is the detector's name"),
    ],
)
def test_a_bad_column_or_value_is_refused_by_check(simulated, val_file, capsys, override, message):
    assert simulated.run("test", "bad", "--check", override, val_file=val_file) == 2
    assert message in capsys.readouterr().err


def test_a_comparison_has_the_slice_tables_of_test(directory, tmp_path):
    runs = [f"HAMMER={directory}:detector", f"Ours={directory}"]
    output = ["--output_dir", str(tmp_path), "-l", "c", "--slices", "val_file"]
    assert main(["ablate", *output, "--compare", *runs]) == 0
    actual = pd.read_csv(tmp_path / "c/comparison/table_runs.by_val_file.csv", index_col=[0, 2])
    pd.testing.assert_frame_equal(actual, read_slice_table(directory, "val_file"))
