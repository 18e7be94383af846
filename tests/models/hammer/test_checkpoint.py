import dataclasses
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from timm.layers import resample_abs_pos_embed

from hammer.checkpoint import (
    export_original_weights,
    load_hammer,
    read_checkpoint,
    read_original_tensors,
)
from hammer.checkpoint_file import CheckpointError
from hammer.config import HammerConfig
from hammer.heatmap import compute_grad_cam
from hammer.keys import TRAINING_ONLY
from hammer.model import Hammer
from sgs.config import ModelConfig
from sgs.detectors.hammer.architecture import build_architecture


@pytest.fixture
def config(tiny):
    return build_architecture(ModelConfig(**{k: v for k, v in tiny.items() if k != "checkpoint"}))


@pytest.fixture
def weights(tiny):
    return torch.load(tiny["checkpoint"])["model"]


def test_keys_match_the_original(reference):
    rows = [line.split("\t") for line in (reference / "state_dict.tsv").read_text().splitlines()]
    expected = {key: shape for key, shape, _ in rows[1:] if not TRAINING_ONLY.fullmatch(key)}
    with torch.device("meta"):
        ours = export_original_weights(Hammer(HammerConfig()))
    assert {k: str(list(v.shape)).replace(" ", "") for k, v in ours.items()} == expected


def test_a_container_saved_by_old_torch_opens(reference):
    assert {"model", "optimizer", "epoch"} <= read_checkpoint(
        reference / "legacy_container.pth"
    ).keys()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (b"just some text", "not a PyTorch checkpoint"),
        (None, "incomplete download"),
    ],
)
def test_an_invalid_file_is_identified(tmp_path, tiny, config, content, message):
    path = tmp_path / "wrong.pth"
    path.write_bytes(Path(tiny["checkpoint"]).read_bytes()[:50_000] if content is None else content)
    with pytest.raises(CheckpointError, match=message):
        load_hammer(path, config)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {**w, "itm_head.weight": torch.zeros(2, 32)}, "ALBEF"),
        (lambda w: {k: v for k, v in w.items() if k != "cls_token_local"}, "partial.*cls_token"),
        (lambda w: {**w, "visual_encoder.blocks.7.norm1.bias": torch.zeros(1)}, "unexpected"),
        (
            lambda w: {k.replace("it_cross_attn.", "it_cross_attn.0."): v for k, v in w.items()},
            r"another architecture.*unexpected keys: it_cross_attn\.0\.in_proj_bias, .*missing",
        ),
        (lambda w: {**w, "bbox_head.6.bias": torch.zeros(5)}, "another size"),
        (lambda w: {"fc.weight": torch.zeros(1)}, "not a HAMMER"),
    ],
)
def test_mismatched_weights_are_identified(tmp_path, weights, config, change, message):
    torch.save({"model": change(weights)}, tmp_path / "wrong.pth")
    with pytest.raises(CheckpointError, match=message):
        load_hammer(tmp_path / "wrong.pth", config)


def test_code_in_a_checkpoint_never_runs(tmp_path, weights, config):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": weights, "config": DirectoryCreator()}, tmp_path / "code.pth")
    with pytest.raises(CheckpointError, match="Python objects"):
        load_hammer(tmp_path / "code.pth", config)
    assert not (tmp_path / "ran").exists()


def test_a_stripped_half_precision_checkpoint_loads(tmp_path, weights, config):
    torch.save(
        {f"module.{key}": value.half() for key, value in weights.items()}, tmp_path / "a.pth"
    )
    loaded = export_original_weights(load_hammer(tmp_path / "a.pth", config))
    assert all(torch.equal(loaded[key], value.half().float()) for key, value in weights.items())


def test_another_resolution_resizes_the_positions_as_timm_does(tiny, weights, config):
    model = load_hammer(Path(tiny["checkpoint"]), dataclasses.replace(config, image_res=96))
    expected = resample_abs_pos_embed(weights["visual_encoder.pos_embed"], [6, 6], antialias=False)
    torch.testing.assert_close(model.image_encoder.pos_embed, expected)


def test_grad_cam_covers_the_patches_and_follows_the_image(tiny, config):
    model = load_hammer(Path(tiny["checkpoint"]), config).requires_grad_(False)
    torch.manual_seed(0)
    ids = torch.tensor([[101, 1037, 6243]])
    first, second = (compute_grad_cam(model, torch.randn(1, 3, 64, 64), ids) for _ in range(2))
    assert first.shape == (4, 4) and first.min() >= 0 and first.max() > 0
    assert not torch.equal(first, second)


def read_resident_bytes(path):
    _, _, mapping = Path("/proc/self/smaps").read_text().partition(str(path))
    return 1024 * int(re.search(r"\nRss: +(\d+)", mapping)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_deleting_a_mapped_tensor_releases_only_its_pages(tmp_path):
    expected = dict(zip("abc", torch.randn(3, 1_000_001), strict=True))
    torch.save(expected, path := tmp_path / "mapped.pth")
    keys = {name: (name, None) for name in expected}
    state = read_original_tensors(path, "test", keys, TRAINING_ONLY)
    for tensors in (state, expected):
        tensors["a"][-1] = tensors["c"][0] = 100  # These elements share a page with `b`.
    torch.testing.assert_close(state, expected, atol=0, rtol=0)
    resident_bytes = read_resident_bytes(path)
    del state["b"]
    assert resident_bytes - read_resident_bytes(path) > 0.99 * expected.pop("b").nbytes
    torch.testing.assert_close(state, expected, atol=0, rtol=0)
