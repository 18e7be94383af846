"""Our encoders, filled from public weights, against transformers' own."""

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from transformers import AutoModel, BertConfig, BertModel, ViTConfig, ViTModel

from hammer.checkpoint_file import CheckpointError
from hammer.config import HammerConfig
from hammer.images import normalize_pixels, resize_image
from hammer.model import Hammer
from hammer.pretrained import load_bert, load_vit
from hammer.small_backbones import FEATURE_BLOCKS, SEP
from sgs.base import hub
from sgs.detectors.hammer.small import SmallConfig

TINY = HammerConfig(32, 16, 2, 16, 2, 64, 1, 1, vocab_size=50)
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 64}


def save_and_load(model, directory):
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.eval().save_pretrained(directory)
    return load_file(directory / "model.safetensors")


def standardize(x):
    return F.layer_norm(x, x.shape[-1:])


def test_vit_matches_transformers(tmp_path):
    theirs = ViTModel(ViTConfig(**SIZES, num_hidden_layers=2, image_size=32, layer_norm_eps=1e-6))
    ours, pixels = Hammer(TINY).eval().image_encoder, torch.randn(2, 3, 32, 32)
    load_vit(ours, save_and_load(theirs, tmp_path), TINY)
    torch.testing.assert_close(ours(pixels), theirs(pixels).last_hidden_state)


def test_bert_is_split_between_the_text_and_fusion_encoders(tmp_path):
    theirs = BertModel(BertConfig(**SIZES, num_hidden_layers=2, vocab_size=50))
    ours, weights = Hammer(TINY).eval(), save_and_load(theirs, tmp_path)
    for name in ("text_encoder", "fusion_encoder"):
        load_bert(ours.get_submodule(name), name, weights, TINY)
    ids, mask = torch.randint(1, 50, (2, 7)), torch.ones(2, 7, dtype=torch.bool)
    found = ours.fusion_encoder.layers[0](ours.text_encoder(ids, mask), mask)
    torch.testing.assert_close(found, theirs(ids).last_hidden_state)
    with pytest.raises(CheckpointError, match="no tensor"):
        load_vit(ours.image_encoder, weights, TINY)


@torch.no_grad()
@pytest.mark.slow
def test_small_backbones_match_transformers(photos):
    config = SmallConfig()
    image, text = config.load_backbones()
    pixels = torch.from_numpy(resize_image(photos["astronaut"], 224))[None]
    imagenet = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    dino = hub.load_pretrained_model(AutoModel, config.image_model)
    states = dino(imagenet.permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
    taps = [standardize(dino.layernorm(states[block + 1])) for block in FEATURE_BLOCKS]
    torch.testing.assert_close(
        image(normalize_pixels(pixels)), torch.cat(taps, -1), atol=5e-3, rtol=0
    )

    ids = torch.tensor([[101, 1037, 2158, 0, 0]])
    tokens = hub.load_pretrained_model(AutoModel, config.text_model)(
        torch.tensor([[101, 1037, 2158, SEP]])
    )[0][0]
    expected = standardize(torch.cat([tokens.mean(0, keepdim=True), tokens[1:3]]))
    torch.testing.assert_close(text(ids, ids > 0)[0, :3], expected, atol=1e-3, rtol=0)
