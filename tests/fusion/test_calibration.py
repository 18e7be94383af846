import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sgs.base.errors import InputError
from sgs.fusion.calibration import Calibration

HEAD_CUES = {"fg_text": "caption", "bg_text": "caption", "fg_bg": "picture", "backdrop": "picture"}
WEIGHTS = {"normal": 1.0, "skewed": 0.5, "floored": 2.0}


def draw_authentic(count, seed):
    rng = np.random.default_rng(seed)
    cues = {
        "normal": rng.normal(-40, 0.01, count),
        "skewed": rng.lognormal(3, 1, count),
        "floored": np.maximum(rng.normal(-1.2, 1, count), 0),
    }
    cues["skewed"][rng.random(count) < 0.3] = np.nan
    return cues


@pytest.fixture(scope="module")
def calibration():
    return Calibration.fit(draw_authentic(8000, 0), 0.02, WEIGHTS)


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize("weights", [WEIGHTS, {"skewed": 7}, {"floored": 0.1, "normal": 0}])
def test_any_weights_give_the_requested_rate_on_new_photos(calibration, weights, rate):
    scores = calibration.compute_scores(draw_authentic(50_000, 1), weights)
    assert np.mean(scores > calibration.compute_threshold(weights, rate)) == pytest.approx(
        rate, rel=0.3
    )


def test_small_samples_keep_the_rate_on_average():
    new = draw_authentic(2000, 0)
    rates = []
    for seed in range(1, 200):
        small = Calibration.fit(draw_authentic(60, seed), 0.05, {"normal": 1})
        rates.append(
            np.mean(
                small.compute_scores(new, small.weights)
                > small.compute_threshold(small.weights, 0.05)
            )
        )
    assert 0.035 < np.mean(rates) < 0.057


def test_evidence_is_one_sided_and_keeps_rising_past_the_reference(calibration):
    evidence = calibration.compute_evidence("floored", [-5, 0, 0.5, 2, 10, 1000])
    assert evidence[:2].tolist() == [0, 0]
    assert (np.diff(evidence[1:]) > 0).all()


def test_a_cue_with_no_evidence_equals_an_absent_cue(calibration):
    alone = calibration.compute_scores({"normal": [-39.98]}, WEIGHTS)
    beside = calibration.compute_scores(
        {"normal": [-39.98], "floored": [0], "skewed": [np.nan]}, WEIGHTS
    )
    assert alone == beside > 0


def test_rows_abstain_only_when_every_weighted_cue_does(calibration):
    cues = {"normal": [np.nan, np.nan], "skewed": [np.nan, 3.0], "floored": [1.0, 1.0]}
    scores = calibration.compute_scores(
        cues, {"normal": 1, "skewed": 1, "floored": 0, "stranger": 0}
    )
    assert np.isnan(scores).tolist() == [True, False]
    assert np.isnan(calibration.compute_scores(cues, {})).all()
    assert calibration.compute_threshold({}, 0.05) == np.inf


def test_saving_changes_nothing(calibration, tmp_path):
    replace(calibration, head="abc").save(tmp_path / "c.json")
    loaded = Calibration.load(tmp_path / "c.json")
    assert loaded.head == "abc"
    cues = draw_authentic(100, 2)
    assert (loaded.cues, loaded.weights, loaded.false_alarm_rate) == (tuple(WEIGHTS), WEIGHTS, 0.02)
    np.testing.assert_array_equal(
        loaded.compute_scores(cues, WEIGHTS), calibration.compute_scores(cues, WEIGHTS)
    )
    assert "NaN" not in (tmp_path / "c.json").read_text()


def test_a_file_that_names_no_head_opens(tmp_path):
    data = {"version": 1, "false_alarm_rate": 0.5, "weights": {"a": 1}, "reference": {"a": [1, 2]}}
    (tmp_path / "c.json").write_text(json.dumps(data))
    loaded = Calibration.load(tmp_path / "c.json")
    assert (loaded.head, loaded.reference["a"].tolist()) == (None, [1, 2])


@pytest.mark.parametrize(
    ("cues", "rate", "weights", "message"),
    [
        (draw_authentic(99, 0), 0.01, WEIGHTS, "at least 100"),
        ({"a": [1.0] + [np.nan] * 500}, 0.05, {"a": 1}, "there are 1"),
        (draw_authentic(99, 0), 0, WEIGHTS, "between 0 and 1"),
        (draw_authentic(99, 0), 0.05, {"normal": -1}, "zero or more"),
        (draw_authentic(99, 0), 0.05, {"normal": 0}, "above zero"),
        (draw_authentic(99, 0), 0.05, {"other": 1}, "no reference values for other"),
        ({"a": [1, 2], "b": [1]}, 0.5, {"a": 1}, "one value of every cue"),
        ({"a": [1, np.inf]}, 0.5, {"a": 1}, "contain inf"),
    ],
)
def test_invalid_inputs_are_refused(cues, rate, weights, message):
    with pytest.raises(InputError, match=message):
        Calibration.fit(cues, rate, weights)


@pytest.mark.parametrize("text", ["<html>", "[]", "{}", json.dumps({"version": 4})])
def test_the_error_names_an_invalid_file(text, tmp_path):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=r"c\.json is not a usable calibration"):
        Calibration.load(tmp_path / "c.json")


@pytest.fixture(scope="module")
def head_reference():
    return {name: np.roll(np.linspace(0, 1, 200) ** 2, 13 * i) for i, name in enumerate(HEAD_CUES)}


def test_version_1_keeps_the_scores_of_release_0_1(head_reference, tmp_path):
    weights = dict.fromkeys(HEAD_CUES, 1.5)
    reference = {name: values.tolist() for name, values in head_reference.items()}
    data = {"version": 1, "false_alarm_rate": 0.05, "weights": weights, "reference": reference}
    (tmp_path / "c.json").write_text(json.dumps(data))
    Calibration.load(tmp_path / "c.json").save(tmp_path / "copy.json")
    loaded = Calibration.load(tmp_path / "copy.json")
    scores = loaded.compute_scores({name: [0.5, 0.99] for name in HEAD_CUES}, weights)
    assert scores == pytest.approx([0.6551266749227621, 10.64687981202017])
    assert loaded.compute_threshold(weights, 0.05) == pytest.approx(3.2277605040829993)


def test_any_one_head_cue_can_flag_and_the_caption_cues_count_once(head_reference):
    calibration = Calibration.fit(head_reference, 0.05, weights := dict.fromkeys(HEAD_CUES, 1.0))
    scores = {name: calibration.compute_scores({name: [1.1]}, weights)[0] for name in HEAD_CUES}
    assert min(scores.values()) > calibration.compute_threshold(weights, 0.05)
    both = calibration.compute_scores({"fg_text": [1.1], "bg_text": [1.1]}, weights)
    assert both == scores["bg_text"]
    # At a moderate value, a caption cue outranks a picture cue.
    moderate = [calibration.compute_evidence(name, [0.8]) for name in ("bg_text", "fg_bg")]
    assert moderate[0] > moderate[1] > 0


def test_needs_no_torch():
    code = "import sys, sgs.fusion.calibration; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
