"""A user's own classes, and precomputed regions, in the test loop."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sgs.cli import main

pytestmark = pytest.mark.slow

SCORER = """
import numpy as np
from sgs.scoring.base import Scores

class Mine:
    cues = {{"score": "caption"}}

    def __init__(self, scale: float = 1.0):
        self.scale = scale

    def __call__(self, samples):
        with open("calls", "a") as calls:
            calls.write("x" * len(samples))
        return {result}

class Left:
    def __call__(self, images):
        return [{mask} for image in images]
"""
AREA = "[Scores({'score': self.scale * s.mask.mean()}, {'n': np.int64(2)}) for s in samples]"


@pytest.fixture
def run(run_test, tmp_path, monkeypatch, fixture_records):
    monkeypatch.chdir(tmp_path)

    names = (f"run{n}" for n in itertools.count())

    def run(*overrides, result=AREA, mask="np.array([[True, False]])", **keys):
        Path("mine.py").write_text(SCORER.format(result=result, mask=mask))
        sgs = {"head": False, "segmenter": "mine.py:Left", "scorers": {"own": "mine.py:Mine"}}
        keys = {"val_file": fixture_records, "hammer": False, "limit": 3, "sgs": sgs, **keys}
        return run_test(*overrides, name=next(names), **keys)

    return run


def test_one_class_runs_twice_under_two_names(run):
    row = run("sgs.scorers.twice={type: 'mine.py:Mine', scale: 2}").rows[0]
    assert row["cue_own"] == pytest.approx(0.5, abs=0.01)
    assert (row["cue_twice"], row["twice_n"]) == (2 * row["cue_own"], 2)
    assert row["subject_box"] == [0, 0, row["width"] / 2, row["height"]]


def test_outputs_are_reused_until_options_or_source_change(run):
    def scored(*overrides, **keys):
        assert run(*overrides, **keys).status == 0
        return len(Path("calls").read_text())

    assert scored() == 3
    assert scored("sgs.scorers.own={type: 'mine.py:Mine', scale: 1}") == 3
    assert scored("sgs.scorers.own={type: 'mine.py:Mine', scale: 3}") == 6
    assert scored(result=AREA.replace("2", "3")) == 9
    assert scored("sgs.segmenter=centre") == 12


def test_a_cue_flags_marks_words_and_abstains(run):
    words = "{'score': [5] + [-5] * (len(s.caption.split()) - 1)}"
    result = f"[Scores({{'score': v}}, words={words}) for s, v in zip(samples, (2, 0, np.nan))]"
    rows = run("fusion={weights: {own: 1}, threshold: 1}", result=result).rows
    assert {(row["scene_score"], row["scene_flag"], len(row["scene_words"])) for row in rows} == {
        (2, True, 1),
        (0, False, 0),
        (None, False, 0),
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"result": "[]"}, "returned 0 results for a batch of 3"),
        ({"result": "None"}, "not a list"),
        ({"result": "[1.0] * 3"}, "Return `sgs.scoring.base.Scores"),
        ({"result": "[Scores({'scor': 1})] * 3"}, "Did you mean 'score'"),
        ({"result": "[Scores({'score': np.inf})] * 3"}, "inf for the cue"),
        ({"result": "[Scores({'score': '1'})] * 3"}, "Expected a finite number"),
        ({"result": "[Scores(words={'score': [0] * 999})] * 3"}, "shape (999,)"),
        ({"result": "[("}, "cannot import mine.py"),
        ({"mask": "np.ones((2, 2))"}, "float64 (2, 2)"),
    ],
)
def test_wrong_results_are_refused_with_the_cause(run, capsys, keys, message):
    assert run(**keys).status == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scorers.own=yes_nope", "Did you mean 'yes_no'"),
        ("scorers.own={type: yes_no, questoin: x}", "Did you mean 'question'"),
        ("scorers.own={type: contrastive_gap, prompts: []}", "own.prompts"),
        ("scorers.own=mine.py:Min", "has no class 'Min'"),
        ("scorers.own=mine.py:Left", "must declare its cues"),
        ("scorers.own=absent:Mine", "cannot import absent"),
        ("scorers.hammer=mine.py:Mine", "cannot name a scorer"),
        ("scorers.a/b=mine.py:Mine", "cannot name a scorer"),
        ("segmenter={type: centre, side: 2}", "segmenter.side"),
        ("segmenter=precomputed", "needs one directory"),
        ("segmenter=yolo", "no YOLO weights at yolov8s-seg.pt"),
    ],
)
def test_wrong_configs_are_refused_with_the_cause(run, capsys, override, message):
    assert run(f"sgs.{override}").status == 2
    assert message in capsys.readouterr().err


def test_a_module_is_found_from_the_working_directory(run):
    Path("my_cues.py").write_text(SCORER.format(result=AREA, mask=None))
    assert run("sgs.scorers.own=my_cues:Mine").rows[0]["cue_own"] > 0


def test_saved_masks_and_crops_score_as_their_segmenter_does(run, fixture_records, tiny_dino):
    assert main(["make_crops", "--data", str(fixture_records), "--segmenter", "centre"]) == 0
    scorer = f"sgs.scorers.own={{type: feature_distance, model: {tiny_dino}}}"
    direct, *saved = (
        [row["cue_own"] for row in run(scorer, f"sgs.segmenter={segmenter}", limit=16).rows]
        for segmenter in (
            "centre",
            "{type: precomputed, masks: crops/masks}",
            "{type: precomputed, crops: crops}",
        )
    )
    assert saved == [pytest.approx(direct, abs=1e-5)] * 2


def test_masks_are_matched_strictly_and_reread_after_a_change(run, photos, capsys):
    Path("m").mkdir()
    for name in "ab":
        photos["camera"].resize((8, 8)).save(f"{name}.png")
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(f"m/{name}.png")
    Path("data.json").write_text(json.dumps([{"id": "a", "image": f"{n}.png"} for n in "ab"]))

    def run_by(key):
        segmenter = f"sgs.segmenter={{type: precomputed, masks: m, named_by: {key}}}"
        return run(segmenter, val_file="data.json")

    assert run_by("id").status == 2
    assert "ambiguous" in capsys.readouterr().err
    assert [row["cue_own"] for row in run_by("stem").rows] == [1 / 8, 1 / 8]
    Image.new("L", (8, 8), 255).save("m/b.png")
    assert [row["cue_own"] for row in run_by("path").rows] == [1 / 8, 1]
    Path("m/b.png").unlink()
    assert run_by("stem").status == 2
    assert "No precomputed file for b.png" in capsys.readouterr().err


@pytest.mark.parametrize(("reads_caption", "call_count"), [(True, 2), (False, 1)])
def test_a_scorer_declares_whether_it_reads_the_caption(run, photos, reads_caption, call_count):
    photos["rocket"].save("a.png")
    Path("data.csv").write_text("image,text\na.png,one\na.png,two\n")
    result = f"{AREA}\n\n    reads_caption = {reads_caption}"
    assert run(result=result, val_file="data.csv").status == 0
    assert len(Path("calls").read_text()) == call_count
