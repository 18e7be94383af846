"""The properties that fusion promises, on seeded random outputs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from sgs.base.errors import InputError
from sgs.config import FusionConfig
from sgs.fusion.calibration import Calibration
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.logistic import fit_logistic_model
from sgs.fusion.outputs import Detections, RawOutputs, SceneOutputs
from sgs.fusion.setting import FusionSetting
from sgs.plugins import FUSION_RULES

HEAD_CUES = {"fg_text": "caption", "bg_text": "caption", "fg_bg": "picture", "backdrop": "picture"}
ROWS = 3000
ARRAYS = ("binary_logits", "type_logits", "boxes", "token_logits")
ONES = dict.fromkeys(HEAD_CUES, 1.0)
ZEROS = dict.fromkeys(HEAD_CUES, 0.0)


def draw_cues(random, rows, outliers=0.0):
    no_subject = random.random(rows) < 0.2
    return {
        name: np.where(no_subject, np.nan, random.normal(6.0 * (random.random(rows) < outliers)))
        for name in HEAD_CUES
    }


CALIBRATION = Calibration.fit(draw_cues(np.random.default_rng(99), 5000), 0.02, ONES)


def make_setting(**settings):
    return FusionSetting(FusionConfig(**settings), HEAD_CUES, CALIBRATION)


@pytest.fixture(params=range(3))
def outputs(request):
    random = np.random.default_rng(request.param)
    piece_rows = np.repeat(np.arange(ROWS), random.integers(0, 9, ROWS))

    def normal(*shape):
        return random.normal(0, 5, shape).astype(np.float32)

    boxes = random.uniform(0.2, 0.6, (2, ROWS, 4)).astype(np.float32)
    boxes[0, random.random(ROWS) < 0.5] = 1e-5
    cues = draw_cues(random, ROWS, outliers=0.1)
    boxes[1, np.isnan(cues["fg_bg"])] = np.nan
    base = Detections(normal(ROWS, 2), normal(ROWS, 4), boxes[0], normal(len(piece_rows), 2))
    conflicts = {name: normal(len(piece_rows)) for name in ("fg_text", "bg_text")}
    return RawOutputs(
        piece_rows, np.arange(len(piece_rows)), base, SceneOutputs(cues, boxes[1], conflicts)
    )


def find_changed_rows(outputs, fused, *fields):
    changed = np.zeros(ROWS, dtype=bool)
    for field in fields or ARRAYS:
        differs = (getattr(outputs.base, field) != getattr(fused.detections, field)).any(axis=1)
        changed[outputs.piece_rows[differs] if field == "token_logits" else differs] = True
    return changed


@pytest.mark.parametrize("more", [{}, {"cascade": "skip"}, {"threshold": -1.0}])
def test_zero_weights_give_hammer_bit_for_bit(outputs, more):
    fused = fuse_outputs(outputs, make_setting(weights=ZEROS, **more))
    for name in ARRAYS:
        assert getattr(fused.detections, name).tobytes() == getattr(outputs.base, name).tobytes()


def test_only_flagged_rows_change_and_no_subject_is_never_flagged(outputs):
    fused = fuse_outputs(outputs, make_setting())
    assert fused.scene_flags.sum() > 100
    assert not find_changed_rows(outputs, fused)[~fused.scene_flags].any()
    no_subject = np.isnan(outputs.scene.cues["fg_bg"])
    assert np.isnan(fused.scene_scores[no_subject]).all()
    assert not fused.scene_flags[no_subject].any()


@pytest.mark.parametrize("binary_weight", [0.25, 1, 100])
def test_logits_only_rise_and_a_scene_flag_is_a_fused_flag(outputs, binary_weight):
    fused = fuse_outputs(outputs, make_setting(binary_weight=binary_weight))
    assert fused.detections.flags[fused.scene_flags].all()
    assert (fused.detections.binary_logits >= outputs.base.binary_logits).all()
    assert (fused.detections.token_logits >= outputs.base.token_logits).all()
    assert not find_changed_rows(outputs, fused, "type_logits").any()


@pytest.mark.parametrize("weights", [ONES, {**ZEROS, "fg_bg": 9}, {**ONES, "bg_text": 0.1}])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_every_weighting_has_the_same_false_alarm_rate(weights, rate):
    authentic = draw_cues(np.random.default_rng(5), 50_000)
    setting = make_setting(weights=weights, false_alarm_rate=rate)
    flagged = setting.compute_excess(setting.compute_evidence(authentic)) > 0
    assert flagged.mean() == pytest.approx(rate, rel=0.3)


def test_only_picture_cues_supply_a_box_and_only_where_hammer_has_none(outputs):
    by_caption = fuse_outputs(outputs, make_setting(weights={"fg_bg": 0, "backdrop": 0}))
    assert (
        by_caption.scene_flags.any() and not find_changed_rows(outputs, by_caption, "boxes").any()
    )
    fused = fuse_outputs(outputs, make_setting())
    boxed = find_changed_rows(outputs, fused, "boxes")
    cues = outputs.scene.cues
    assert boxed.any() and not outputs.base.has_box[boxed].any()
    assert (np.maximum(cues["fg_bg"], cues["backdrop"])[boxed] > 1).all()
    assert (fused.detections.boxes[boxed] == outputs.scene.subject_boxes[boxed]).all()


def test_only_caption_cues_mark_words_and_only_those_in_conflict(outputs):
    by_picture = fuse_outputs(outputs, make_setting(weights={"fg_text": 0, "bg_text": 0}))
    assert not find_changed_rows(outputs, by_picture, "token_logits").any()
    fused = fuse_outputs(outputs, make_setting(weights={"fg_text": 0}))
    raised = (fused.detections.token_logits != outputs.base.token_logits).any(axis=1)
    assert raised.any() and fused.detections.marked[raised].all()
    assert (outputs.scene.conflicts["bg_text"][raised] > 0).all()
    assert (outputs.scene.cues["bg_text"][outputs.piece_rows[raised]] > 1).all()


def test_the_cascade_is_a_mask_that_never_reads_hammer_s_skipped_rows(outputs):
    fused, plain = (
        fuse_outputs(outputs, make_setting(cascade="skip")),
        fuse_outputs(outputs, make_setting()),
    )
    skipped = fused.skipped
    assert (skipped == plain.scene_flags).all() and not plain.skipped.any()
    assert not find_changed_rows(outputs, fused)[~skipped].any()
    other = fuse_outputs(replace(outputs, base=None), make_setting()).detections
    assert (fused.detections.binary_logits[skipped] == other.binary_logits[skipped]).all()
    assert (fused.detections.boxes[skipped] == other.boxes[skipped]).all()


def test_without_a_calibration_cues_are_summed_as_they_are():
    raw = FusionSetting(
        FusionConfig(weights={"fg_bg": 2, "backdrop": 1}, threshold=1), HEAD_CUES, None
    )
    cues = dict.fromkeys(HEAD_CUES, np.array([1.0, 0.25, np.nan]))
    np.testing.assert_array_equal(raw.compute_excess(cues), [2, -0.25, np.nan])


def test_wrong_settings_are_refused_with_the_cause():
    with pytest.raises(InputError, match="Did you mean 'fg_bg'"):
        make_setting(weights={"fgbg": 1})
    with pytest.raises(InputError, match="no calibration"):
        FusionSetting(FusionConfig(weights=ONES), HEAD_CUES, None)


def fit_setting(outputs, **keys):
    setting, margins = make_setting(**keys), np.diff(outputs.base.binary_logits)[:, 0]
    cues = outputs.scene.cues
    columns = margins.astype(float), cues, setting.compute_evidence(cues)
    model = fit_logistic_model(
        list(cues), *columns, cues["fg_bg"] > 1, detector="", calibration=None
    )
    return replace(setting, model=model)


@pytest.mark.parametrize("rule", FUSION_RULES)
def test_every_rule_keeps_the_detector_s_outputs_where_it_is_disabled_or_abstains(outputs, rule):
    def find_changes(*fields, **keys):
        fused = fuse_outputs(outputs, fit_setting(outputs, rule=rule, **keys))
        return find_changed_rows(outputs, fused, *fields)

    assert not find_changes(weights=ZEROS).any() and not find_changes(targets=[]).any()
    assert not find_changes()[np.isnan(outputs.scene.cues["fg_bg"])].any()
    assert not find_changes("binary_logits", binary_weight=0).any()
    for target, field in {
        "binary": "binary_logits",
        "box": "boxes",
        "tokens": "token_logits",
    }.items():
        changed = {name for name in ARRAYS if find_changes(name, targets=target).any()}
        assert changed == {field}
    faint = fuse_outputs(outputs, fit_setting(outputs, rule=rule, binary_weight=1e-6))
    assert (faint.detections.flags == outputs.base.flags).all()


@pytest.mark.parametrize("rule", FUSION_RULES)
def test_scaling_every_weight_changes_nothing(outputs, rule):
    weights = dict(zip(HEAD_CUES, (1, 0.5, 2, 0.3), strict=True))
    first, second = (
        fuse_outputs(
            outputs,
            fit_setting(outputs, rule=rule, weights={k: scale * w for k, w in weights.items()}),
        )
        for scale in (1, 7)
    )
    np.testing.assert_array_equal(first.scene_scores, second.scene_scores)
    for name in ARRAYS:
        np.testing.assert_array_equal(
            getattr(first.detections, name), getattr(second.detections, name)
        )


def test_the_unfitted_rules_follow_their_formulas(outputs):
    setting = make_setting(binary_weight=0.5)
    scores = fuse_outputs(outputs, setting).scene_scores
    margins, rows = np.diff(outputs.base.binary_logits.astype(float))[:, 0], ~np.isnan(scores)
    p, q = expit(margins), expit(0.5 * (scores - setting.compute_threshold()))
    formulas = {"sum": expit(margins + 0.5 * scores), "max": np.maximum(p, q)}
    for rule, expected in (formulas | {"product": 1 - (1 - p) * (1 - q)}).items():
        actual = fuse_outputs(outputs, setting.replace_keys(rule=rule)).detections.scores
        np.testing.assert_allclose(actual[rows], expected[rows], atol=1e-5)


def test_each_weight_has_a_visible_effect_on_its_own_output(outputs):
    def count_outputs(**keys):
        fused = fuse_outputs(outputs, make_setting(**keys)).detections
        return np.array([fused.scores.sum(), fused.has_box.sum(), fused.marked.sum()])

    changes = [{"binary_weight": 1}, {"box_margin": 0}, {"token_weight": 4}]
    assert (
        np.sign([count_outputs(**keys) - count_outputs() for keys in changes]).tolist()
        == np.eye(3).tolist()
    )
