import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from sgs.cli import main
from sgs.config import load_config
from sgs.evaluation.ablation.config import AblationConfig
from sgs.evaluation.ablation.grid import Grid

pytestmark = pytest.mark.slow

HEAD_CUES = {"fg_text": "caption", "bg_text": "caption", "fg_bg": "picture", "backdrop": "picture"}
# One value a key, so that there is nothing to plot.
POINT = {"weights": {"backdrop": 0}, "false_alarm_rate": 0.02, "token_weight": 0}


@pytest.mark.parametrize(
    ("keys", "system"),
    [({}, "fused"), ({"fusion": {"cascade": "skip"}}, "fused"), ({"hammer": False}, "scene")],
)
@pytest.mark.parametrize("tuned", [True, False])
def test_the_chosen_config_gives_the_same_figures_in_test(simulated, keys, system, tuned, capsys):
    ablation = {"grid": POINT, "tune_file": simulated.val if tuned else None}
    assert simulated.run("ablate", "same", ablation=ablation, **keys) == 0
    assert ("cross-validated in 5 folds by id" in capsys.readouterr().out) != tuned
    chosen = simulated.results / "same/ablation/chosen.yaml"
    assert simulated.run_config("test", chosen, "same") == 0
    first, *_, last = simulated.read_ablation("same")["results"]
    assert last["fixed"] > 0
    assert last["metrics"].items() > simulated.read_metrics("same")[system].items()
    if not keys:
        assert first["metrics"].items() > simulated.read_metrics("same")["hammer"].items()


def test_it_chooses_on_the_tuning_rows_and_writes_every_file(simulated, capsys):
    grid = {"weights": {"fg_bg": [0, 1, 2], "backdrop": [0, 1]}}
    ablation = {"grid": grid, "tune_file": simulated.val, "max_added_false_alarms": 0.03}
    assert simulated.run("ablate", "all", ablation=ablation, report=True) == 0
    directory = simulated.results / "all/ablation"
    sweep = pd.read_csv(directory / "sweep.csv")
    objective = sweep[[f"tune_{n}" for n in ("AUC_cls", "ACC_cls", "IOU_score", "F1_tok")]]
    allowed = sweep.tune_false_alarm_rate <= sweep.tune_false_alarm_rate[0] + 3
    assert len(sweep) == 16
    assert not allowed.all()
    assert sweep.index[sweep.chosen].tolist() == [objective[allowed].mean(axis=1).idxmax()]

    chosen = pd.read_csv(directory / "summary.csv").iloc[-1]
    assert chosen.ACC_cls == sweep.ACC_cls[sweep.chosen].item()
    assert chosen.ACC_cls_diff == pytest.approx(100 * (chosen.fixed - chosen.broken) / 400)
    assert chosen.ACC_cls_low < chosen.ACC_cls_diff < chosen.ACC_cls_high
    page = (directory / "report_all.html").read_text()
    for text in (capsys.readouterr().out, (directory / "table.tex").read_text(), page):
        assert f"{chosen.AUC_cls:.2f}" in text
        assert "no scene mismatch" not in text
    for name in ("curve_fg_bg", "curve_backdrop", "heatmap_fg_bg-backdrop"):
        assert Image.open(directory / f"{name}.png").width == 1400
        assert (directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert f'alt="{name}"' in page

    assert simulated.run("ablate", "all", ablation={"grid": POINT}) == 0
    assert not [*directory.glob("*.png"), *directory.glob("*.pdf"), *directory.glob("*.html")]


def test_the_sweep_s_table_has_both_the_rate_asked_for_and_the_one_measured(simulated):
    assert simulated.run("ablate", "rates", ablation={"grid": POINT}) == 0
    sweep = pd.read_csv(simulated.results / "rates/ablation/sweep.csv")
    assert sweep["fusion.false_alarm_rate"].iloc[[1, -1]].tolist() == [0.05, 0.02]
    configured = simulated.read_ablation("rates")["results"][1]["metrics"]
    assert sweep.false_alarm_rate[1] == pytest.approx(configured["false_alarm_rate"])


def test_the_printed_command_survives_a_shell(simulated, capsys):
    assert simulated.run("ablate", "it's mine", ablation={"grid": POINT}) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1].partition(": sgs ")[2])
    assert command[-1] == str(simulated.results / "it's mine/ablation/chosen.yaml")
    assert main(command) == 0  # The simulated models cannot load, so the outputs were reused.


def test_choosing_the_detector_alone_is_stated_and_is_no_abstention(simulated, capsys):
    ablation = {"grid": POINT, "objective": "false_alarm_rate"}
    assert simulated.run("ablate", "none", ablation=ablation, report=True) == 0
    report = simulated.results / "none/ablation/report_all.html"
    assert simulated.run_config("test", report.with_name("chosen.yaml"), "none") == 0
    output = capsys.readouterr().out
    assert "Chosen: HAMMER alone." in output and f"Report: {report}\n" in output
    assert "abstain" not in output and "scene score abstains" not in report.read_text()
    assert "the fused outputs equal HAMMER's" in output


def test_a_typed_objective_is_the_metric_of_that_type_s_slice(simulated):
    terms = {"AUC_cls": "scene_mismatch", "F1_tok": "face_swap&text_swap", "ACC_cls": "orig"}
    objective = ["AUC_cls@scene_mismatch", "F1_tok@text_swap&face_swap", "ACC_cls@pristine"]
    ablation = {"grid": POINT, "objective": objective}
    assert simulated.run("ablate", "typed", ablation=ablation, method_name="Ours") == 0
    assert simulated.run("test", "typed") == 0
    slices = simulated.read_metrics("typed")["slices"]["type"]
    expected = [slices[fake_cls]["fused"][name] for name, fake_cls in terms.items()]
    directory = simulated.results / "typed/ablation"
    configured = pd.read_csv(directory / "sweep.csv").iloc[1]
    assert configured.filter(like="@").tolist() == pytest.approx(expected)
    assert configured.tune_objective == pytest.approx(sum(expected) / 3)
    assert pd.read_csv(directory / "table_all.csv").name.tolist() == ["HAMMER alone", "Ours"]


def test_a_card_does_not_call_the_cascade_s_skip_an_abstention(simulated):
    keys = {"ablation": {"grid": POINT}, "fusion": {"cascade": "skip"}, "report": True}
    assert simulated.run("ablate", "skip", **keys) == 0
    page = (simulated.results / "skip/ablation/report_all.html").read_text()
    assert page.count("skipped by the cascade") == page.count("The cascade skipped HAMMER.") > 0


def test_choosing_needs_a_pristine_row_that_was_scored(simulated, capsys):
    records = json.loads(Path(simulated.test).read_text())
    fakes = [record for record in records if record["fake_cls"] != "orig"]
    # A box outside its picture is an error that needs no model.
    broken = {
        **next(r for r in records if r["fake_cls"] == "orig"),
        "fake_image_box": [900, 900, 950, 950],
    }
    (data := Path(simulated.test).with_name("fakes.json")).write_text(json.dumps([*fakes, broken]))
    assert simulated.run("ablate", "fakes", val_file=str(data), ablation={"grid": POINT}) == 2
    error = capsys.readouterr().err
    assert "None of the pristine rows" in error
    assert "lies outside" in error


def test_tuning_without_scene_mismatches_is_noted(simulated, capsys):
    tune_file = {"path": simulated.val, "only": ["orig", "face_swap"]}
    assert simulated.run("ablate", "dgm4", ablation={"grid": POINT, "tune_file": tune_file}) == 0
    assert "no scene mismatch" in capsys.readouterr().out


def test_tuning_rows_that_share_an_id_are_left_out(simulated, capsys):
    ablation = {"grid": POINT, "tune_file": [simulated.val, simulated.test]}
    assert simulated.run("ablate", "shared", ablation=ablation) == 0
    output = capsys.readouterr().out
    assert "400 tuning rows are left out" in output
    assert "chosen on 300 rows" in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ablation.tune_file={test}", "Every row of `ablation.tune_file`"),
        ("ablation.tune_file=absent.json", "null to cross-validate"),
        ("val_file={{path: {test}, only: face_swap}}", "no pristine row"),
        ("val_file={{path: {test}, only: orig}}", "no fake row"),
        ("ablation.objective=AUC_cls@miscaptioned", "needs rows of the type miscaptioned"),
        ("ablation.objective=AUC_cls@face_swp", "Did you mean 'face_swap'"),
        ("method_name=HAMMER alone", "name of another row"),
        ("ablation.fold=3", "Did you mean 'folds'"),
        ("ablation.objective=speed", "AUC_cls"),
        ("sgs=false", "nothing to sweep"),
    ],
)
def test_bad_input_is_refused_with_the_cause(simulated, capsys, override, message):
    assert simulated.run("ablate", "bad", override.format(test=simulated.test)) == 2
    assert message in capsys.readouterr().err


def test_it_makes_the_run_and_keeps_a_cue_name_as_text(tmp_path, tiny, fixture_records, capsys):
    cue = "=$a_b$ & <i>[red].v2"
    records = json.loads(fixture_records.read_text())
    scores = [{"row": row, "score": int(r["fake_cls"] != "orig")} for row, r in enumerate(records)]
    pd.DataFrame(scores).to_csv(tmp_path / "cue.csv", index=False)
    keys = {
        **tiny,
        "val_file": str(fixture_records),
        "workers": 0,
        "sgs": {"head": False, "tables": {cue: str(tmp_path / "cue.csv")}},
        "ablation": {"grid": {"weights": [0, 1], "threshold": 0.5}, "objective": "AUC_cls"},
    }
    (config := tmp_path / "config.yaml").write_text(json.dumps(keys))
    arguments = ["ablate", "--config", str(config), "--output_dir", str(tmp_path), "-l", "run"]
    assert main(arguments) == 0
    directory = tmp_path / "run/ablation"
    assert json.loads((directory / "ablation.json").read_text())["chosen"]["weights"] == {cue: 1}
    assert f"weights.{cue}=1" in capsys.readouterr().out
    assert r"Only =\$a\_b\$ \& \textless{}i\textgreater{}" in (directory / "table.tex").read_text()
    assert "<i>[red]" not in (directory / "report_all.html").read_text()

    assert main([*arguments, f"ablation.tune_file={fixture_records}"]) == 2
    assert "joined on `row`" in capsys.readouterr().err


def test_the_built_in_config_sweeps_all_three_outputs(simulated):
    weights = simulated.keys["sgs"]["head"]["weights"]
    config = load_config(AblationConfig, "ablation", [f"sgs.head.weights={weights}"])
    assert {"weights.fg_bg", "cascade", "box_margin", "token_weight"} <= set(
        Grid.build(config, HEAD_CUES, "HAMMER").axes
    )
    assert [entry.split.part for entry in config.ablation.tune_file if entry.split] == ["tune"]


def test_outputs_that_a_score_table_lacks_show_no_gain(simulated, tmp_path):
    pd.DataFrame({"row": range(400), "score": 0.25}).to_csv(tmp_path / "scores.csv", index=False)
    keys = {"detector_table": str(tmp_path / "scores.csv"), "ablation": {"grid": POINT}}
    assert simulated.run("ablate", "table", **keys) == 0
    baseline, configured, *_ = simulated.read_ablation("table")["results"]
    for key in ("F1_tok", "IOU_score"):
        assert configured["metrics"][key] is not None and baseline["metrics"][key] is None
        assert configured["differences"][key] is configured["intervals"][key] is None


def test_the_regions_table_needs_both_classes_before_any_model_loads(simulated, capsys):
    ablation = {"grid": POINT, "tune_file": simulated.val, "regions": True}
    val_file = {"path": simulated.test, "only": "scene_mismatch"}
    assert simulated.run("ablate", "regions", ablation=ablation, val_file=val_file) == 2
    assert "The records of `val_file`" in capsys.readouterr().err
