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
from sgs.scoring.backbones.dinov2 import PatchEncoder
from sgs.scoring.base import Scores
from sgs.scoring.cue_specs import CUE_SPECS
from sgs.scoring.head import SceneHead, text
from sgs.scoring.head.model import RegionHead
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head_file import read_head_info
from sgs.training.head.augmentation import overlay_text

pytestmark = pytest.mark.slow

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
    assert set(true.cues) == {"bg_text", "backdrop", "generated"}
    assert set(true.details) == {"sim_bg_text", "sim_backdrop"}
    assert set(true.embeddings) == {"background", "image", "caption"}
    assert compute_excess(calibration, true) < 0 < compute_excess(calibration, false)


def test_a_blank_image_abstains(head):
    images = [Image.new("RGB", (300, 200), "white"), Image.new("RGB", (1, 1))]
    scores, masks = score_pairs(head, head.stack_images(images), [0, 1], [CAPTION] * 2)
    assert (scores, masks) == ([Scores()] * 2, [None] * 2)


def test_a_border_changes_little(head, calibration, photos):
    padded = ImageOps.expand(photos["camera"], (128, 0), "black")
    # The head trims after resizing, so the content keeps only this width.
    reduced = photos["camera"].resize((head.image_size * 512 // 768, head.image_size))
    pixels = head.stack_images([reduced, padded])
    (plain, bordered), (mask, shifted) = score_pairs(head, pixels, [0, 1], [CAPTION] * 2)
    assert compute_excess(calibration, bordered) < 0
    assert bordered.cues == pytest.approx(plain.cues, abs=1.5, rel=0.2)
    left, top, right, bottom = mask.box
    expected = ((left * 512 + 128) / 768, top, (right * 512 + 128) / 768, bottom)
    assert shifted.box == pytest.approx(expected, abs=0.05)


def test_a_row_does_not_depend_on_its_batch(head, photos):
    pixels = head.stack_images([photos["astronaut"], photos["camera"]])
    (_, together, _), _ = score_pairs(head, pixels, [0, 1, 1], ["A woman", CAPTION, ""])
    (alone,) = score_captions(
        RegionHead(head.backbone, head.region_encoder, head.cue_model), photos["camera"], CAPTION
    )
    assert together.cues == pytest.approx(alone.cues, abs=0.15)
    np.testing.assert_allclose(together.words["bg_text"], alone.words["bg_text"], atol=0.25)


def test_given_masks_replace_the_predicted_ones(head, photos):
    square = np.zeros((300, 500), bool)
    square[75:225, 125:375] = True
    pixels = head.stack_images([photos["coffee"], photos["camera"]])
    scores, masks = score_pairs(head, pixels, [0, 1], ["A cup of coffee"] * 2, [square, None])
    assert unpack_mask(masks[0]).mean() == 0.25 and masks[0].box == (0.25, 0.25, 0.75, 0.75)
    assert (set(scores[0].cues), masks[1]) == (set(CUE_SPECS), None)
    assert set(scores[1].cues) == {"bg_text", "backdrop", "generated"}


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
    informative = ["Lopez quit on Sunday", "File photo of a tractor", "File photo " * 5]
    scores = score_captions(head, photos["camera"], *boilerplate, *informative)
    assert [set(row.cues) for row in scores] == [{"fg_bg", "backdrop", "generated"}] * 4 + [
        set(CUE_SPECS)
    ] * 3
    assert set(scores[0].details) == {"sim_fg_bg", "sim_backdrop"}
    assert "bg_text" not in scores[1].words


def test_an_unrelated_caption_is_flagged_and_marked(head, calibration, photos):
    captions = CAPTION.replace("field", "kitchen"), UNRELATED, CAPTION
    edited, unrelated, true = score_captions(head, photos["camera"], *captions)
    assert (unrelated.words["bg_text"] > 0).mean() > 0.8
    assert not (true.words["bg_text"] > 0).any()
    assert compute_excess(calibration, unrelated) > 0 > compute_excess(calibration, true)
    # One edited word raises the cue, but does not flag the row, as docs/method.md says.
    assert edited.cues["bg_text"] > true.cues["bg_text"] + 1


def test_a_repost_has_the_cues_of_its_sentence_and_only_that_is_marked(head, photos):
    repost = f"RT @newsdesk: {UNRELATED} #breaking #viral https://example.com/a"
    plain, reposted = score_captions(head, photos["camera"], UNRELATED, repost)
    assert reposted.cues == pytest.approx(plain.cues, abs=1e-4)
    expected = [False] * 2 + (plain.words["bg_text"] > 0).tolist() + [False] * 3
    assert (reposted.words["bg_text"] > 0).tolist() == expected


def test_a_caption_in_another_language_abstains(head, photos):
    (scores,) = score_captions(head, photos["camera"], "एक आदमी कैमरे के साथ मैदान में")
    assert (set(scores.cues), scores.words) == ({"fg_bg", "backdrop", "generated"}, {})


@pytest.mark.parametrize("seed", range(3))
def test_a_false_caption_does_not_match_its_own_banner(head, calibration, photos, seed):
    image, _ = overlay_text(photos["astronaut"], UNRELATED, np.random.default_rng(seed))
    (scores,) = score_captions(head, image, UNRELATED)
    assert compute_excess(calibration, Scores({"bg_text": scores.cues["bg_text"]})) > 0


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
    info = read_head_info(WEIGHTS)
    models = load_backbone(info.model, cpu), PatchEncoder(info.patch_model, cpu)
    reference = HeadWeights.load(WEIGHTS).build_head(*models)
    actual, expected = (
        score_captions(h, photos["camera"], UNRELATED)[0] for h in (head, reference)
    )
    # On news photos, `generated` differs with a standard deviation of 0.4, the most of any cue.
    assert actual.cues.pop("generated") == pytest.approx(expected.cues.pop("generated"), abs=1.6)
    assert actual.cues == pytest.approx(expected.cues, abs=0.5, rel=0.1)


def test_the_caption_cache_is_bounded(head, monkeypatch):
    monkeypatch.setattr(text, "CACHE_SIZE", 2)
    encoder = text.TextEncoder(head.backbone)
    first = encoder([["a"], ["b"], ["c"], ["a"]]).captions
    assert list(encoder._cache) == ["c", "a"]
    assert torch.equal(encoder([["a"]]).captions[0], first[0])


def test_invalid_weight_files_are_rejected(tmp_path):
    (tmp_path / "page").write_text("<html>")
    save_file({"x": torch.zeros(1)}, tmp_path / "other", {"format": "sgs-scene-head/5 a\nb"})
    (tmp_path / "cut").write_bytes(WEIGHTS.read_bytes()[:100_000])
    for name in ("page", "other", "cut", "absent"):
        with pytest.raises(InputError, match="Cannot load scene head weights"):
            HeadWeights.load(tmp_path / name)


def test_other_models_are_rejected(head, tiny_clip, tiny_dino, cpu):
    with pytest.raises(InputError, match="was fitted on models with"):
        HeadWeights.load(WEIGHTS).build_head(head.backbone, PatchEncoder(tiny_dino, cpu))
    with pytest.raises(InputError, match="was fitted on laion/CLIP"):
        SceneHead.load(WEIGHTS, cpu, tiny_clip)
    with pytest.raises(InputError, match="was fitted on facebook/dinov2-small"):
        SceneHead.load(WEIGHTS, cpu, patch_model=tiny_dino)


def test_the_weights_are_under_15_megabytes():
    assert WEIGHTS.stat().st_size < 15_000_000
