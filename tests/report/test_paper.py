"""configs/paper.yaml from end to end, with tiny models in place of the paper's."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from sgs.config import EvalConfig, load_config
from sgs.plugins import SCORERS, Plugin

MISMATCH_COUNT = 7


def test_the_config_names_the_papers_models():
    scorers = load_config(EvalConfig, "paper").sgs.scorers
    plugins = [Plugin.resolve(name, scorer, SCORERS) for name, scorer in scorers.items()]
    assert [model for plugin in plugins for model in plugin.models] == [
        "Salesforce/blip-image-captioning-base",
        "sentence-transformers/all-MiniLM-L6-v2",
        "laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
        "google/siglip-base-patch16-224",
        "facebook/dinov2-base",
        "Qwen/Qwen2-VL-2B-Instruct",
    ]


@pytest.fixture
def run_paper(
    run_test, tmp_path, fixture_records, tiny, tiny_blip, tiny_clip, tiny_dino, tiny_qwen
):
    rows = json.loads(fixture_records.read_text())[:MISMATCH_COUNT]
    for n, row in enumerate(rows):
        row.update(fake_cls="origin", fake_image_box=[], fake_text_pos=[], text="a man on the moon")
        if n % 2:
            row.update(fake_cls="text_attribute", fake_text_pos=[1])
    (tmp_path / "metadata.json").write_text(json.dumps(rows))
    dgm4plus_entry = {
        "path": tmp_path / "metadata.json",
        "data_root": Path(fixture_records).parents[2],
    }
    scorers = load_config(EvalConfig, "paper").sgs.model_dump()["scorers"]
    for name, model in zip(
        scorers, (tiny_blip, tiny_clip, tiny_clip, tiny_dino, tiny_qwen), strict=True
    ):
        scorers[name]["model"] = model

    def run(*other_entries):
        result = run_test(
            val_file=[{**dgm4plus_entry, "dataset": "dgm4plus"}, *other_entries],
            sgs={"head": False, "segmenter": "centre", "scorers": scorers},
            fusion={"weights": {"checker": 1}, "threshold": 0.45},
            paper_tables=True,
            **tiny,
        )
        assert result.status == 0
        return result, json.loads((result.directory / "paper_metadata.json").read_text())["tables"]

    return run


@pytest.mark.slow
def test_tables_follow_from_the_predictions(run_paper, fixture_records, capsys):
    run, tables = run_paper({"path": fixture_records, "only": "orig"})
    fake = np.arange(len(run.rows)) < MISMATCH_COUNT
    median = np.median([row["dinov2_distance"] for row in run.rows[:MISMATCH_COUNT]])
    rules = {
        "checker": ("sts01", lambda v: v < 0.55),
        "openclip": ("gap", lambda v: v < 0),
        "dinov2": ("distance", lambda v: v > median),
        "vlm": ("p_no", lambda v: v > 0.5),
    }
    for table, (name, (detail, rule)) in zip(tables, rules.items(), strict=False):
        figures = next(iter(table["rows"].values()))
        values = np.array([row[f"{name}_{detail}"] for row in run.rows])
        cue = [row[f"cue_{name}"] for row in run.rows]
        assert figures["mean"] == pytest.approx(values[fake].mean())
        assert figures["f1"] == pytest.approx(f1_score(fake[fake], rule(values[fake])))
        assert figures["false_alarms"] == pytest.approx(100 * rule(values[~fake]).mean())
        assert figures["auc"] == pytest.approx(100 * roc_auc_score(fake, cue))
    # The cascade's rule on the raw cue is the paper's.
    assert [r["scene_flag"] for r in run.rows] == [
        r["checker_label"] == "Mismatch" for r in run.rows
    ]
    hammer = tables[4]["rows"]["HAMMER"]
    has_no_box = [row["hammer_box"] is None for row in run.rows[:MISMATCH_COUNT]]
    assert hammer["IOU_score"] == pytest.approx(100 * np.mean(has_no_box))
    printed = capsys.readouterr().out
    assert all(figure in printed for figure in ("0.264 ± 0.158", "78.8 / 22.0", "% false alarms"))


@pytest.mark.slow
def test_one_class_data_says_that_false_alarms_are_unknown(run_paper):
    text = (run_paper()[0].directory / "paper_metadata.txt").read_text()
    assert "false alarms are unknown" in text
    assert "AUC" not in text
