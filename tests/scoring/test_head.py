"""The shipped head on real photographs."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from skimage import data

from sgs.base.errors import InputError
from sgs.base.files import get_built_in_directory
from sgs.data.masks import pack_masks, unpack_mask
from sgs.data.swaps.compositing import DEGRADATIONS, paste_subject
from sgs.fusion.calibration import Calibration
from sgs.runtime.device import Runtime
from sgs.scoring.backbones import load_backbone
from sgs.scoring.base import Scores
from sgs.scoring.cue_specs import CUE_SPECS
from sgs.scoring.head import SceneHead, text
from sgs.scoring.head.model import Format4Head
from sgs.scoring.head.weights import HeadWeights

WEIGHTS = get_built_in_directory("checkpoints") / "scene-head.safetensors"
CAPTION = "A man with a camera on a tripod in a field"
UNRELATED = "Firefighters battle a wildfire near Athens on Tuesday"


@pytest.fixture(scope="module")
def head():
    return SceneHead.load(WEIGHTS, Runtime.select("cpu"))


@pytest.fixture(scope="module")
def calibration():
    return Calibration.load(WEIGHTS.with_name("calibration.json"))


def score_pairs(head, *arguments):
    scores, masks = head.submit_batch(*arguments)()
    return scores, pack_masks(masks)


def score_captions(head, image, *captions):
    return score_pairs(head, head.stack_images([image]), [0] * len(captions), captions)[0]


def compute_excess(calibration, scores):
    score = calibration.compute_scores(
        {name: [cue] for name, cue in scores.cues.items()}, calibration.weights
    )
    return score[0] - calibration.compute_threshold(
        calibration.weights, calibration.false_alarm_rate
    )


def test_masks_cover_people_and_nothing_else(head, photos):
    camera, coffee = head.segment_images([photos["camera"], photos["coffee"]])
    assert coffee is None
    assert camera.shape == (512, 512)
    assert camera[220:400, 30:150].mean() > 0.95  # his coat
    assert camera[:, 420:].mean() < 0.01  # sky and grass


def test_without_a_subject_the_whole_image_is_background(head, calibration, photos):
    true, false = score_captions(head, photos["coffee"], "A cup of coffee", UNRELATED)
    assert set(true.cues) == {"bg_text", "backdrop"}
    assert set(true.details) == {"sim_bg_text", "sim_backdrop"}
    assert set(true.embeddings) == {"background", "image", "caption"}
    assert compute_excess(calibration, true) < 0 < compute_excess(calibration, false)


def test_a_blank_image_abstains(head):
    images = [Image.new("RGB", (300, 200), "white"), Image.new("RGB", (1, 1))]
    scores, masks = score_pairs(head, head.stack_images(images), [0, 1], [CAPTION] * 2)
    assert (scores, masks) == ([Scores()] * 2, [None] * 2)


def test_a_border_changes_little(head, photos):
    padded = ImageOps.expand(photos["camera"], (128, 0), "black")
    pixels = head.stack_images([photos["camera"], padded])
    (plain, bordered), (mask, shifted) = score_pairs(head, pixels, [0, 1], [CAPTION] * 2)
    assert bordered.cues == pytest.approx(plain.cues, abs=1.5, rel=0.2)
    left, top, right, bottom = mask.box
    expected = ((left * 512 + 128) / 768, top, (right * 512 + 128) / 768, bottom)
    assert shifted.box == pytest.approx(expected, abs=0.05)


def test_a_row_does_not_depend_on_its_batch(head, photos):
    pixels = head.stack_images([photos["astronaut"], photos["camera"]])
    (_, together, _), _ = score_pairs(head, pixels, [0, 1, 1], ["A woman", CAPTION, ""])
    (alone,) = score_captions(Format4Head(head.weights, head.backbone), photos["camera"], CAPTION)
    assert together.cues == pytest.approx(alone.cues, abs=0.15)
    np.testing.assert_allclose(together.words["bg_text"], alone.words["bg_text"], atol=0.25)


def test_given_masks_replace_the_predicted_ones(head, photos):
    square = np.zeros((300, 500), bool)
    square[75:225, 125:375] = True
    pixels = head.stack_images([photos["coffee"], photos["camera"]])
    scores, masks = score_pairs(head, pixels, [0, 1], ["A cup of coffee"] * 2, [square, None])
    assert unpack_mask(masks[0]).mean() == 0.25 and masks[0].box == (0.25, 0.25, 0.75, 0.75)
    assert (set(scores[0].cues), masks[1]) == (set(CUE_SPECS), None)
    assert set(scores[1].cues) == {"bg_text", "backdrop"}


def test_any_caption_gets_a_finite_score_for_each_word(head, photos):
    captions = [
        "word " * 500,
        "x" * 5000,
        "北京 新闻",
        "!!! ... \0",
        "lone \ud800 surrogate",
        "</s>",
    ]
    for caption, scores in zip(
        captions, score_captions(head, photos["camera"], *captions), strict=True
    ):
        assert np.isfinite(list(scores.cues.values())).all()
        for values in scores.words.values():
            assert values.shape == (len(caption.split()),)
            assert np.isfinite(values).all()


def test_only_an_empty_or_boilerplate_caption_abstains(head, photos):
    boilerplate = [" ", "Picture supplied", "No caption provided", "A photo of a person"]
    informative = ["Lopez quit on Sunday", "File photo of a tractor", "TIMES Ã¦Â¾Â³Ã©â€“â‚¬ " * 5]
    scores = score_captions(head, photos["camera"], *boilerplate, *informative)
    assert [set(row.cues) for row in scores] == [{"fg_bg", "backdrop"}] * 4 + [set(CUE_SPECS)] * 3
    assert set(scores[0].details) == {"sim_fg_bg", "sim_backdrop"}
    assert "bg_text" not in scores[1].words


def test_false_words_are_marked(head, calibration, photos):
    captions = CAPTION.replace("field", "kitchen"), UNRELATED, CAPTION
    edited, unrelated, true = score_captions(head, photos["camera"], *captions)
    assert np.flatnonzero(edited.words["bg_text"] > 0).tolist() == [10]
    assert (unrelated.words["bg_text"] > 0).mean() > 0.8
    assert not (true.words["bg_text"] > 0).any()
    excess = [compute_excess(calibration, row) for row in (edited, unrelated, true)]
    # One edited word leaves the score within int8's rounding of the threshold.
    assert excess[1] > 0 > excess[2] and excess[0] > excess[2] + 0.5


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_a_degraded_photo_passes(head, calibration, photos, name):
    (scores,) = score_captions(head, DEGRADATIONS[name](photos["camera"], 0.5), CAPTION)
    assert compute_excess(calibration, scores) < 0


def test_a_subject_in_space_is_flagged_without_marking_words_that_fit(head, calibration, photos):
    photo, space = photos["camera"], Image.fromarray(data.hubble_deep_field())
    swap, _ = paste_subject(photo, *head.segment_images([photo]), space)
    (scores,) = score_captions(head, swap, "A man in a coat with a camera")
    assert compute_excess(calibration, scores) > 0
    assert all((scores.words[name] < 0).all() for name in ("fg_text", "bg_text"))


def test_int8_is_the_default_and_follows_floating_point(head, photos, cpu):
    assert head.backbone.runtime.precision == "fast"
    reference = Format4Head(head.weights, load_backbone(head.weights.model, cpu))
    actual, expected = (
        score_captions(h, photos["camera"], UNRELATED)[0] for h in (head, reference)
    )
    assert actual.cues == pytest.approx(expected.cues, abs=0.5, rel=0.1)


def test_the_caption_cache_is_bounded(head, monkeypatch):
    monkeypatch.setattr(text, "CACHE_SIZE", 2)
    encoder = text.TextEncoder(head.backbone)
    first = encoder([["a"], ["b"], ["c"], ["a"]]).captions
    assert list(encoder._cache) == ["c", "a"]
    assert torch.equal(encoder([["a"]]).captions[0], first[0])


def test_invalid_weight_files_are_rejected(tmp_path):
    (tmp_path / "page").write_text("<html>")
    save_file({"x": torch.zeros(1)}, tmp_path / "other")
    (tmp_path / "cut").write_bytes(WEIGHTS.read_bytes()[:100_000])
    for name in ("page", "other", "cut", "absent"):
        with pytest.raises(InputError, match="Cannot load scene head weights"):
            HeadWeights.load(tmp_path / name)


def test_a_backbone_of_other_widths_is_rejected(head, tiny_clip, cpu):
    with pytest.raises(InputError, match="was fitted on google/siglip"):
        Format4Head(head.weights, load_backbone(tiny_clip, cpu))


def test_a_backbone_with_other_word_embeddings_is_rejected(head, monkeypatch):
    monkeypatch.setattr(head.backbone, "embed_words", lambda _: torch.eye(1, 768))
    with pytest.raises(InputError, match="has other weights"):
        Format4Head(head.weights, head.backbone)


def test_the_weights_are_under_15_megabytes():
    assert WEIGHTS.stat().st_size < 15_000_000
