"""Heads of earlier formats keep the scores that their own releases gave."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from sgs.base.errors import InputError
from sgs.config.head import HeadConfig
from sgs.scoring.base import Scores
from sgs.scoring.head import SceneHead
from sgs.scoring.head.images import scale_pixels
from sgs.scoring.head.weights import HeadWeights

ADDED_IN_FORMAT_3 = ("relevance.", "boilerplate.", "background_bias.", "backdrop_probe.", "word_")
CAPTIONS = ['A man, with a "Camera" in a kitchen.', "Lopez quit", "A cup"]


@pytest.fixture(scope="module")
def head(reference, cpu):
    return SceneHead.load(reference / "scene-head-3.safetensors", cpu)


@pytest.fixture(scope="module")
def tolerance(cpu):
    """The values were recorded in float32, and this allows for bfloat16."""
    return 1e-3 if cpu.reduced == "float32" else 0.25


@pytest.fixture(scope="module")
def legacy_state(reference):
    """The tensors of release 0.1's head, which are that of format 3's first stage."""
    state = load_file(reference / "scene-head-3.safetensors")
    return {name: v for name, v in state.items() if not name.startswith(ADDED_IN_FORMAT_3)}


def score_captions(head, photos):
    pixels = head.stack_images([photos["camera"], photos["coffee"]])
    return head.submit_batch(pixels, [0, 0, 1], CAPTIONS)().build_scores()


def test_format_3_keeps_its_scores_and_its_arithmetic(head, photos, cpu, tolerance):
    assert head.backbone.runtime == cpu
    edited, news, _ = score_captions(head, photos)
    expected = {"fg_text": -1.2758, "bg_text": 4.9233, "fg_bg": 0.3625, "backdrop": -13.3233}
    assert edited.cues == pytest.approx(expected, abs=2 * tolerance)
    assert news.cues["bg_text"] == pytest.approx(0.74, abs=2 * tolerance)


def test_format_2_keeps_the_scores_of_release_0_1(head, legacy_state, photos, tolerance, tmp_path):
    save_file(legacy_state, tmp_path / "head", {"format": "sgs-scene-head/2"})
    weights = HeadWeights.load(tmp_path / "head")
    assert weights.model == "google/siglip-base-patch16-224"
    edited, news, no_subject = score_captions(SceneHead(weights, head.backbone), photos)
    expected = {"fg_text": -1, "bg_text": 2.9233, "fg_bg": -0.2930, "backdrop": 1.5625}
    assert edited.cues == pytest.approx(expected, abs=tolerance)
    assert edited.words["bg_text"] == pytest.approx([-2.5749] * 7 + [3.8361], abs=2 * tolerance)
    assert (news.cues["bg_text"], no_subject) == (-1, Scores())


def test_format_1_lacks_the_upsampler_and_the_gate(head, legacy_state, photos, tmp_path):
    absent = ("mask.outliner.", "describes.")
    old = {name: v for name, v in legacy_state.items() if not name.startswith(absent)}
    save_file(old, tmp_path / "old", {"format": "sgs-scene-head/1"})
    HeadWeights.load(tmp_path / "old").save(tmp_path / "saved")
    saved, weights = load_file(tmp_path / "saved"), HeadWeights.load(tmp_path / "saved")
    assert all(torch.equal(saved[name], old[name]) for name in old)
    images = scale_pixels(head.stack_images([photos["camera"]]))
    assert not weights.mask_head.upsampler(torch.ones(1, 112, 14, 14), images).any()
    assert not (weights.cue_model.caption_gate(torch.randn(5, 768)) < 0).any()


@pytest.mark.parametrize(
    ("format_name", "message"),
    [
        ("sgs-scene-head/3", "names no backbone"),
        ("sgs-scene-head/3 model", "has no tensor"),
        ("sgs-scene-head/4 model", "has no tensor"),
    ],
)
def test_an_incomplete_file_is_rejected(legacy_state, tmp_path, format_name, message):
    save_file(legacy_state, tmp_path / "head", {"format": format_name})
    with pytest.raises(InputError, match=message):
        HeadWeights.load(tmp_path / "head")


def test_the_shipped_head_rejects_the_earlier_backbone_of_equal_widths(head):
    with pytest.raises(InputError, match="has other weights"):
        SceneHead(HeadWeights.load(HeadConfig().weights_file), head.backbone)
