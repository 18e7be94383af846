"""Heads of every format keep the scores that the released code gave them."""

import json

import numpy as np
import pytest
import torch
from PIL import ImageOps
from safetensors.torch import load_file, save_file

from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.scoring.backbones import load_backbone
from sgs.scoring.backbones.base import Dimensions
from sgs.scoring.head import SceneHead
from sgs.scoring.head.legacy.model import Format4Head
from sgs.scoring.head.legacy.weights import HeadWeights
from sgs.scoring.head_file import read_head_info

pytestmark = pytest.mark.slow

ADDED_IN_FORMAT_3 = ("relevance.", "boilerplate.", "background_bias.", "backdrop_probe.", "word_")
ADDED_IN_FORMAT_2 = ("mask.outliner.", "describes.")


@pytest.fixture(scope="module")
def head_files(reference, tmp_path_factory):
    """A head's path by format. Release 0.1's head, of format 2, is format 3's first stage."""
    paths = {version: reference / f"scene-head-{version}.safetensors" for version in (3, 4)}
    state = load_file(paths[3])
    for version, absent_prefixes in ((2, ADDED_IN_FORMAT_3), (1, ADDED_IN_FORMAT_2)):
        state = {name: v for name, v in state.items() if not name.startswith(absent_prefixes)}
        paths[version] = tmp_path_factory.mktemp("head") / "head.safetensors"
        save_file(state, paths[version], {"format": f"sgs-scene-head/{version}"})
    return paths


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_format_keeps_its_recorded_scores(version, head_files, reference, photos, monkeypatch):
    lines = (reference / "scene-head-scores.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if row["format"] == version]
    names = list(dict.fromkeys(row["photo"] for row in rows))
    image_index = [names.index(row["photo"]) for row in rows]
    images = photos | {"camera with borders": ImageOps.expand(photos["camera"], (128, 0), "black")}
    monkeypatch.setattr(Runtime, "reduced", "float32")  # As recorded; int8 depends on the CPU.
    head = SceneHead.load(head_files[version], Runtime.select("cpu"))
    pixels = head.stack_images([images[name] for name in names])
    scores, masks = head.submit_batch(pixels, image_index, [row["caption"] for row in rows])()
    assert len(scores) == 6
    for expected, actual, mask in zip(rows, scores, masks[image_index], strict=True):
        assert mask.sum() == pytest.approx(expected["mask_area"], abs=1)
        assert actual.cues == pytest.approx(expected["cues"], abs=0.01)
        assert actual.details == pytest.approx(expected["details"], abs=1e-3)
        assert actual.words.keys() == expected["words"].keys()
        for name, values in actual.words.items():
            np.testing.assert_allclose(values, expected["words"][name], atol=0.01)


def test_only_formats_1_to_3_follow_the_configured_precision(head_files, cpu):
    formats = [read_head_info(head_files[version]).format for version in (1, 2, 3, 4)]
    precisions = [head_format.select_runtime(cpu).precision for head_format in formats]
    assert precisions == ["exact", "exact", "exact", "fast"]


@pytest.mark.parametrize(
    ("format_name", "message"),
    [
        ("sgs-scene-head/3", "names no backbone"),
        ("sgs-scene-head/3 model", "has no tensor"),
        ("sgs-scene-head/4 model", "has no tensor"),
        ("sgs-scene-head/5 model", "names no DINOv2"),
    ],
)
def test_an_incomplete_file_is_rejected(head_files, cpu, tmp_path, format_name, message):
    save_file(load_file(head_files[2]), tmp_path / "head", {"format": format_name})
    with pytest.raises(InputError, match=message):
        SceneHead.load(tmp_path / "head", cpu)


@pytest.mark.parametrize(("version", "other_version"), [(2, 4), (3, 4), (4, 3)])
def test_a_head_rejects_the_other_siglip_of_equal_widths(head_files, cpu, version, other_version):
    model = read_head_info(head_files[other_version]).model
    with pytest.raises(InputError, match=f"was fitted on google/siglip.*, but {model} has"):
        SceneHead.load(head_files[version], cpu, model)


def test_format_4_rejects_a_backbone_of_other_widths_or_words(head_files, tiny_clip, cpu):
    weights = HeadWeights.load(head_files[4])
    backbone = load_backbone(tiny_clip, cpu)
    with pytest.raises(InputError, match=r"was fitted on google/siglip.*Widths"):
        weights.check_backbone(backbone)
    backbone.dimensions = Dimensions(224, weights.cue_model.widths)
    backbone.embed_words = lambda _: torch.eye(1, 768)
    with pytest.raises(InputError, match="has other weights"):
        weights.check_backbone(backbone)


def test_a_clip_backbone_stays_in_float32_up_to_format_4(head_files, tiny_clip, monkeypatch):
    monkeypatch.setattr(HeadWeights, "check_backbone", lambda *_: None)
    weights, runtime = HeadWeights.load(head_files[4]), Runtime.select("cpu", "fast")
    head = Format4Head.load_backbone(weights, tiny_clip, runtime)
    assert head.backbone.runtime.reduced == "float32"
