"""A head accepts any copy of its backbone, and no other model."""

import json
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.config.head import HeadConfig
from sgs.evaluation.inference.head_stage import HeadStage
from sgs.scoring.backbones.identity import (
    KNOWN_IDENTITIES,
    check_backbone_identity,
    read_backbone_identity,
)
from sgs.scoring.backbones.towers import TOWER_DEFAULTS
from sgs.scoring.head_file import read_head_info


@pytest.fixture
def copy(tiny_clip, tmp_path):
    return shutil.copytree(tiny_clip, tmp_path / "copy")


def set_vision_option(directory, key, value):
    config = json.loads((directory / "config.json").read_text())
    config["vision_config"][key] = value
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_sharded_or_rounded_copy_is_accepted(tiny_clip, tmp_path, dtype):
    network = hf.CLIPModel.from_pretrained(tiny_clip).to(dtype)
    network.save_pretrained(tmp_path, max_shard_size="50KB")
    check_backbone_identity(tiny_clip, str(tmp_path))
    check_backbone_identity(str(tmp_path), tiny_clip)


def test_a_pickled_copy_has_the_same_identity(tiny_clip, copy):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    assert read_backbone_identity(str(copy)) == read_backbone_identity(tiny_clip)


@pytest.mark.parametrize(
    ("tensor", "tower"),
    [
        ("vision_model.encoder.layers.1.self_attn.q_proj.weight", "vision"),
        ("visual_projection.weight", "vision"),
        ("text_model.encoder.layers.0.layer_norm1.weight", "text"),
    ],
)
def test_a_fine_tuned_tower_is_rejected(tiny_clip, copy, tensor, tower):
    state = load_file(f"{tiny_clip}/model.safetensors")
    save_file(state | {tensor: state[tensor] * 1.01}, copy / "model.safetensors")
    with pytest.raises(InputError, match=f"other weights in its {tower} tower"):
        check_backbone_identity(tiny_clip, str(copy))


@pytest.mark.parametrize("key", ["image_size", "num_hidden_layers", "num_attention_heads"])
def test_another_architecture_is_rejected_without_the_fitted_weights(tiny_clip, copy, key):
    (copy / "model.safetensors").unlink()
    check_backbone_identity(str(copy), tiny_clip)
    set_vision_option(copy, key, 1)
    with pytest.raises(InputError, match="another architecture"):
        check_backbone_identity(str(copy), tiny_clip)


def test_a_backbone_whose_directory_was_moved_is_accepted(tiny_clip, tmp_path):
    assert read_backbone_identity(str(tmp_path / "absent")) is None
    check_backbone_identity(str(tmp_path / "absent"), tiny_clip)


@pytest.mark.parametrize("model", KNOWN_IDENTITIES)
@pytest.mark.slow
def test_the_known_identities_are_those_of_the_pinned_models(model):
    hub.resolve_model_file(model, "model.safetensors")
    assert model in hub.PINNED_COMMITS
    assert read_backbone_identity(model) == KNOWN_IDENTITIES[model]


@pytest.mark.slow
def test_the_stage_checks_a_local_copy_without_loading_it(tmp_path):
    model = read_head_info(HeadConfig().weights_file).model
    shutil.copyfile(hub.resolve_model_file(model, "config.json"), tmp_path / "config.json")
    set_vision_option(tmp_path, "image_size", 384)
    with pytest.raises(InputError, match=f"fitted on {model}, but .* image size"):
        HeadStage(HeadConfig(model=str(tmp_path)), None).get_settings()


@pytest.mark.parametrize("model_type", TOWER_DEFAULTS)
def test_the_tower_defaults_are_those_of_transformers(model_type):
    config = hf.AutoConfig.for_model(model_type)
    towers = config.vision_config, config.text_config
    for tower, defaults in zip(towers, TOWER_DEFAULTS[model_type], strict=True):
        assert {key: getattr(tower, key) for key in defaults} == defaults
