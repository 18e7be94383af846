import json
from pathlib import Path

import pandas as pd
import pytest

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.commands.compare import parse_named_runs
from sgs.evaluation.results.comparing import compare_runs
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.summary import summarize_evaluation


def compare_paths(*paths):
    return compare_runs(parse_named_runs(list(map(str, paths)), Path()))[:3]


@pytest.fixture(scope="module")
def runs(simulated):
    for name, keys in {"alone": {"sgs": False}, "both": {}, "fewer": {"limit": 50}}.items():
        assert simulated.run("test", name, **keys) == 0
    return simulated.results


@pytest.mark.slow
def test_two_runs_compare_as_an_ablation_does(simulated, runs):
    arguments = ["--compare", runs / "alone", runs / "both", "--output_dir", runs, "-l", "pair"]
    assert main(["ablate", *map(str, arguments)]) == 0
    other = pd.read_csv(runs / "pair/comparison/summary.csv").iloc[1]
    assert simulated.run("ablate", "pair", ablation={"grid": {}}) == 0
    expected = simulated.read_ablation("pair")["results"][1]
    assert (other.fixed, other.broken) == (expected["fixed"], expected["broken"])
    for key, interval in expected["intervals"].items():
        assert other[key] == pytest.approx(expected["metrics"][key], abs=1e-3)
        assert [other[f"{key}_low"], other[f"{key}_high"]] == pytest.approx(interval, abs=1e-3)


def test_any_number_of_named_runs_compare_and_older_files_count_words(runs, tmp_path):
    lines = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    rows = [
        {k: v for k, v in json.loads(line).items() if "_token_counts" not in k} for line in lines
    ]
    (tmp_path / "older.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["ablate", "--output_dir", str(tmp_path), "-l", "named", "--compare"]
    command += [f"Base={runs / 'alone'}", f"A & B={runs / 'both'}"]
    for last, heading in ((runs / "both", "Token F1"), (tmp_path / "older.jsonl", "Word F1")):
        assert main([*command, str(last)]) == 0
        table = pd.read_csv(tmp_path / "named/comparison/table_runs.csv")
        assert table.name.tolist() == ["Base", "A & B", "Run C"]
        # Every simulated word is one piece, so both measures agree.
        assert table.F1_tok[1] == table.F1_tok[2] != table.F1_tok[0]
        assert heading in (tmp_path / "named/comparison/table_runs.md").read_text()
    assert main(command[:-1]) == main([*command, command[-1]]) == 2


def test_order_does_not_matter_and_error_rows_leave_both_runs(runs, tmp_path):
    rows = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    rows[0] = json.dumps({**json.loads(rows[0]), "error": "unreadable", "fused_flag": None})
    (tmp_path / "reversed.jsonl").write_text("\n".join(reversed(rows)))
    (_, other), count, _ = compare_paths(runs / "both", tmp_path / "reversed.jsonl")
    assert (count, other.fixed, other.broken) == (399, 0, 0)
    assert set(other.intervals.values()) == {(0, 0)}


def test_runs_on_different_records_are_refused(runs):
    with pytest.raises(InputError, match="not runs on the same records"):
        compare_paths(runs / "both", runs / "fewer")


@pytest.mark.parametrize("label", ["fake_image_box", "fake_text_pos"])
def test_runs_with_different_labels_are_refused(runs, tmp_path, label):
    first, *rest = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    first = json.dumps({**json.loads(first), label: [1, 2, 3, 4]})
    (tmp_path / "other.jsonl").write_text("\n".join([first, *rest]))
    with pytest.raises(InputError, match="not runs on the same records"):
        compare_paths(runs / "both", tmp_path / "other.jsonl")


@pytest.mark.parametrize("ids", ["urls", "none"])
def test_a_comparison_equals_test_in_every_metric_interval_and_p_value(simulated, tmp_path, ids):
    records = json.loads(Path(simulated.test).read_text())
    for record in records:
        record["id"] = (
            f"https://example.org/{'news/' * 20}{record['id']}" if ids == "urls" else None
        )
    files = [simulated.directory / f"DGM4/metadata/{ids}{index}.json" for index in range(2)]
    for index, file in enumerate(files):  # Without ids, both files number their rows from 0.
        file.write_text(json.dumps(records[index::2]))
    for name, keys in {"alone": {"sgs": False}, "fused": {}}.items():
        assert simulated.run("test", f"{ids}-{name}", val_file=list(map(str, files)), **keys) == 0
    runs = [simulated.results / f"{ids}-{name}" for name in ("alone", "fused")]
    (_, result), *_ = compare_paths(*runs)
    assert result.news_items == len({r["id"] or r["image"] for r in records})
    metrics = json.loads((runs[1] / f"evaluation/metrics_{ids}0.json").read_text())["fused"]
    assert {key: result.metrics[key] for key in metrics} == pytest.approx(metrics, rel=1e-12)
    assert (
        main(["ablate", "--output_dir", str(tmp_path), "-l", "c", "--compare", *map(str, runs)])
        == 0
    )
    paths = tmp_path / "c/comparison/table_runs.csv", runs[1] / f"evaluation/table_{ids}0.csv"
    pd.testing.assert_frame_equal(*(pd.read_csv(path).drop(columns="name") for path in paths))


@pytest.mark.parametrize("is_older", [False, True])
def test_a_score_only_run_has_no_box_metrics_without_its_metrics_file(
    simulated, runs, tmp_path, is_older
):
    pd.DataFrame({"score": [0.2, 0.9] * 200}).to_csv(tmp_path / "scores.csv", index_label="row")
    assert simulated.run("test", "scores", f"detector_table={tmp_path}/scores.csv", sgs=False) == 0
    for name in ("alone", "scores"):
        rows = Evaluation.load(runs / name).generate_rows()
        removed = ("news_item", "tokenizer", "hammer_iou", "hammer_tokens") if is_older else ()
        lines = (json.dumps({k: v for k, v in row.items() if k not in removed}) for row in rows)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    results, *_ = compare_paths(tmp_path / "alone.jsonl", tmp_path / "scores.jsonl")
    for name, result in zip(("alone", "scores"), results, strict=True):
        expected = simulated.read_metrics(name)["hammer"]
        assert {key: result.metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert results[1].metrics["IOU_score"] is None


def test_a_loaded_run_has_the_metrics_file_s_contents(simulated, runs):
    summary = summarize_evaluation(Evaluation.load(runs / "both"))
    assert json.loads(json.dumps(summary)) == simulated.read_metrics("both")


@pytest.mark.slow
def test_the_outputs_of_one_run_compare_under_any_name(simulated, runs):
    assert simulated.run("test", "lr=0.1:b") == 0
    arguments = ["a=b=lr=0.1:b:detector", f"{runs}/lr=0.1:b:scene", "--compare=-SGS=lr=0.1:b"]
    output = ["--output_dir", str(runs), "-l", "outputs", "--slices", "type"]
    assert main(["ablate", *output, "--compare", *arguments]) == 0
    table = pd.read_csv(runs / "outputs/comparison/table_runs.csv")
    assert table.name.tolist() == ["a=b", "Run B", "'-SGS"]
    metrics = simulated.read_metrics("both")
    expected = [metrics[system]["AUC_cls"] for system in ("hammer", "scene", "fused")]
    assert table.AUC_cls.tolist() == pytest.approx(expected)
    by_type = pd.read_csv(runs / "outputs/comparison/table_runs.by_type.csv", index_col="slice")
    scene_metrics = metrics["slices"]["type"]["scene_mismatch"]
    assert by_type.AUC_cls.scene_mismatch.iloc[1] == pytest.approx(
        scene_metrics["scene"]["AUC_cls"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["alone:fused", "both"], "has no `fused` output on every row. It has: detector"),
        (["alone", "both:fusd"], "OUTPUT is detector, scene or fused"),
        (["alone", "both", "--slices", "topic"], "No run has stored the columns topic"),
    ],
)
def test_an_absent_output_or_column_is_refused(runs, capsys, arguments, message):
    assert main(["ablate", "--output_dir", str(runs), "--compare", *arguments]) == 2
    assert message in capsys.readouterr().err
