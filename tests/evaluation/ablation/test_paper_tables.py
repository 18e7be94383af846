"""The tables for a paper, the fitted rule's files, and the challenge's submission."""

import json
import re
import shutil
import subprocess
import zipfile

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from sgs import load_run
from sgs.cli import main

pytestmark = pytest.mark.slow

PUBLISHED_ORDER = "AUC | EER | ACC | mAP | CF1 | OF1 | IoU mean | IoU50 | IoU75 | Token P | Token R"


@pytest.fixture(scope="module")
def directory(simulated):
    ablation = {"grid": {"weights": {"backdrop": 0}}, "tune_file": simulated.val}
    assert simulated.run("ablate", "paper", ablation=ablation, slices="type") == 0
    assert simulated.run("test", "paper", slices="type") == 0
    return simulated.results / "paper"


def test_the_main_table_has_the_run_s_metrics_in_the_published_order(simulated, directory):
    table, metrics = (
        pd.read_csv(directory / "evaluation/table_all.csv"),
        simulated.read_metrics("paper"),
    )
    assert table.name.tolist() == ["HAMMER", "HAMMER + SGS"]
    for key in table.columns[1:13]:
        assert table[key].tolist() == pytest.approx([metrics[s][key] for s in ("hammer", "fused")])
        assert table[f"{key}_low"][1] <= table[f"{key}_diff"][1] <= table[f"{key}_high"][1]
        assert table[f"{key}_p"][1] <= table[f"{key}_p_holm"][1]
    assert PUBLISHED_ORDER in (directory / "evaluation/table_all.md").read_text()
    latex = (directory / "evaluation/table_all.tex").read_text()
    assert rf"\textbf{{{table.AUC_cls[1]:.2f}}}" in latex and "Holm" in latex


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("cues", "Only fg_bg, tuned"),
        ("targets", "box"),
        ("targets", "binary + tokens"),
        ("rules", "product"),
    ],
)
def test_each_table_row_is_what_test_gives_for_its_setting(simulated, directory, table, name):
    fusion = simulated.read_ablation("paper")["table_settings"][table][name]
    assert simulated.run("test", "row", fusion=fusion) == 0
    row = pd.read_csv(directory / f"ablation/{table}_table.csv", index_col="name").loc[name]
    for key in ("AUC_cls", "ACC_cls", "IOU_score", "F1_tok"):
        assert row[key] == pytest.approx(simulated.read_metrics("row")["fused"][key])


def test_the_saved_logistic_rule_repeats_its_row(simulated, directory, capsys):
    config = directory / "ablation/logistic.yaml"
    assert simulated.run_config("test", config, "logistic") == 0
    rules = pd.read_csv(directory / "ablation/rules_table.csv", index_col="name")
    assert rules.index.tolist() == ["HAMMER alone", "gated", "sum", "max", "product", "logistic"]
    assert rules.AUC_cls.logistic == pytest.approx(
        simulated.read_metrics("logistic")["fused"]["AUC_cls"]
    )
    assert rules.matched_recall.logistic > rules.matched_recall.iloc[0]
    assert simulated.run_config("test", config, "logistic", "fusion.weights.fg_bg=0") == 2
    assert "was fitted with the cues" in capsys.readouterr().err


def test_calibrate_fits_a_rule_that_test_takes(simulated, tmp_path, capsys):
    assert simulated.run("test", "tuning", val_file=simulated.val) == 0
    command = ["calibrate", "--run", str(simulated.results / "tuning"), "--rule", "logistic"]
    assert main([*command, "--out", str(tmp_path / "mine.json")]) == 0
    overrides = capsys.readouterr().out.rpartition("with: ")[2].split()
    assert simulated.run("test", "fitted", *overrides) == 0
    metrics = simulated.read_metrics("fitted")
    assert metrics["fused"]["AUC_cls"] > metrics["hammer"]["AUC_cls"] + 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["fusion.rule=produkt"], "Did you mean 'product'"),
        (["fusion.targets=[boxes]"], "'binary', 'box' or 'tokens'"),
        (["fusion.rule=logistic"], "needs its fitted `fusion.rule_file`"),
        (["fusion.rule=logistic", f"fusion.rule_file={__file__}"], "not a fitted"),
        (["fusion.targets=box", "fusion.cascade=skip"], "every one of `targets`"),
    ],
)
def test_a_bad_rule_or_target_is_refused_by_check(simulated, capsys, overrides, message):
    assert simulated.run("test", "bad", "--check", *overrides) == 2
    assert message in capsys.readouterr().err


def test_fused_types_add_the_scene_s_flag(directory):
    run = load_run(directory)
    assert run.scene_flag.any()
    for row in run.itertuples():
        assert row.fused_types == row.hammer_types + ["scene_mismatch"] * bool(row.scene_flag)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(
    ("packages", "width"), [("booktabs", "17.5cm"), ("booktabs,graphicx", "12cm")]
)
def test_every_latex_table_compiles_within_the_page(directory, tmp_path, packages, width):
    paths = list(directory.glob("*/*.tex"))
    tables = "".join(rf"\input{{{path}}}\clearpage" for path in paths)
    preamble = (
        rf"\documentclass{{article}}\usepackage{{{packages}}}\setlength{{\textwidth}}{{{width}}}"
    )
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert len(paths) == 24 and "(24 pages" in output
    assert "Overfull" not in output and "too large" not in output
    labels = re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text())
    assert sorted(labels) == sorted(f"tab:paper/{p.parent.name}/{p.stem}" for p in paths)


def test_a_submission_is_scored_with_the_challenge_s_labels(simulated, tmp_path, capsys):
    records = pd.read_json(simulated.test)
    records["id"] = [f"{index:04}" for index in records.index]
    records["fake_cls"] = records.fake_cls.str.extract("(text_swap|text_attribute)").fillna(
        "origin"
    )
    # The simulated outputs are stored for DGM4's decoding, so relabel a finished run instead.
    assert simulated.run("test", "challenge") == 0
    predictions = load_run(simulated.results / "challenge").assign(
        version=1, id=records.id, dataset="dgm4plus"
    )
    predictions.to_json(tmp_path / "run.jsonl", orient="records", lines=True)
    command = ["submit", "--run", str(tmp_path / "run.jsonl"), "--out", str(tmp_path / "a.zip")]
    capsys.readouterr()
    assert (main(command), main(command)) == (0, 2)
    with zipfile.ZipFile(tmp_path / "a.zip") as file:
        answers = pd.read_csv(file.open("classification.csv"), dtype={"id": str})
        words = json.load(file.open("text_grounding.json"))
    assert answers.columns.tolist() == ["id", "label", "confidence", "manipulation_type"]
    assert answers.id.tolist() == list(words) == records.id.tolist()
    is_authentic, is_edited = answers.label == "authentic", records.fake_cls != "origin"
    assert (is_authentic == (answers.manipulation_type == "origin")).all()
    assert not any(words[row_id] for row_id in answers.id[is_authentic])
    marks = [
        (index in row.fake_text_pos, index in words[row.id])
        for row in records.itertuples()
        for index in range(len(row.text.split()))
    ]
    types = records.fake_cls[is_edited], answers.manipulation_type[is_edited]
    score = 0.5 * f1_score(is_edited, ~is_authentic) + 0.3 * f1_score(*zip(*marks, strict=True))
    score += 0.2 * f1_score(*types, labels=["text_swap", "text_attribute"], average="macro")
    assert f"score             {score:.4f}" in capsys.readouterr().out


def test_one_comparison_has_one_p_value_in_every_table(directory):
    def read_p_values(path, name):
        return pd.read_csv(directory / path, index_col="name").filter(like="_p").loc[name]

    expected = read_p_values("evaluation/table_all.csv", "HAMMER + SGS")
    assert (expected.filter(like="_holm") < 0.05).any()
    configured = read_p_values("ablation/summary.csv", "As configured")
    assert configured[expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-9)
    chosen = read_p_values("ablation/table_all.csv", "Chosen")
    assert chosen.equals(read_p_values("ablation/summary.csv", "Chosen")[chosen.index])


def test_a_row_label_has_the_same_metrics_in_every_table(directory):
    paths = [*directory.glob("*/*_table.csv"), *directory.glob("*/table_all.csv")]
    rows = pd.concat(map(pd.read_csv, [*paths, directory / "ablation/summary.csv"]))
    assert {"Without bg_text", "Only fg_bg", "Only fg_bg, tuned"} <= set(rows.name)
    assert (rows.groupby("name")[["AUC_cls", "ACC_cls", "F1_tok"]].nunique() == 1).all(axis=None)


@pytest.mark.parametrize(
    ("table", "full", "name"),
    [("targets", "binary + box + tokens", "binary"), ("rules", "gated", "sum")],
)
def test_a_row_against_the_full_setting_equals_a_comparison_of_two_runs(
    simulated, directory, table, full, name
):
    settings = simulated.read_ablation("paper")["table_settings"][table]
    assert simulated.run("test", "full", fusion=settings[full]) == 0
    assert simulated.run("test", "part", fusion=settings[name]) == 0
    output = ["--output_dir", str(simulated.results), "-l", "part"]
    assert main(["ablate", *output, "--compare", "full", f"{name}=part"]) == 0
    expected = pd.read_csv(simulated.results / "part/comparison/table_runs.csv", index_col="name")
    actual = pd.read_csv(directory / f"ablation/{table}_vs_full_table.csv", index_col="name")
    assert actual.index[0] == full and expected.filter(like="_diff").loc[name].any()
    pd.testing.assert_series_equal(actual.loc[name, expected.columns], expected.loc[name])


def test_the_compact_table_has_the_same_marks_and_no_intervals(directory):
    full, compact = (
        (directory / f"evaluation/table_all{suffix}.tex").read_text() for suffix in ("", ".compact")
    )
    pattern = r"\\(?:textbf|underline)\{[\d.]+\}"
    assert re.findall(pattern, compact) == re.findall(pattern, full) != []
    assert "Holm" in compact and "interval" not in compact and r"\tiny" not in compact
