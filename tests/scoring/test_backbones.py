"""Each backbone against transformers' own forward pass, on tiny random models."""

import json
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn import functional as F

from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.scoring.backbones import load_backbone, read_dimensions, tokenization
from sgs.scoring.backbones.dinov2 import MEAN, STD, PatchEncoder

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
}
TEXT = {**TOWER, "vocab_size": 8, "max_position_embeddings": 6}
TEXT |= {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
TEXTS = ["A red DOG", "", "dog " * 20]
IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setattr(Runtime, "reduced", "float32")


def save_siglip(directory, family="Siglip", special=("<pad>", "<eos>"), **options):
    size = {"num_patches": 16} if family == "Siglip2" else {"image_size": 32}
    config = getattr(hf, f"{family}Config")(
        text_config=TEXT, vision_config={**TOWER, **size, "patch_size": 8}
    )
    torch.manual_seed(0)
    network = getattr(hf, f"{family}Model")(config).eval().requires_grad_(False)
    network.save_pretrained(directory, **options)
    vocabulary = {word: i for i, word in enumerate([*special, "<unk>", "a", "red", "dog"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)  # Saved with the file, and not to be applied.
    tokenizer.save(str(directory / "tokenizer.json"))
    return network


def embed_whole_images(backbone, images=IMAGES):
    return backbone.pool_regions(backbone.encode_images(images), torch.ones(2, 1, 16))[:, 0]


def assert_same_direction(actual, expected):
    torch.testing.assert_close(actual, F.normalize(expected, dim=-1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("special", "padding_id", "shard_size"),
    [(("<pad>", "</s>"), 1, "1GB"), (("<pad>", "<eos>"), 0, "50KB")],
    ids=["SigLIP", "SigLIP 2 in shards"],
)
def test_siglip_matches_transformers(tmp_path, cpu, special, padding_id, shard_size):
    network = save_siglip(tmp_path, special=special, max_shard_size=shard_size)
    backbone = load_backbone(str(tmp_path), cpu)
    assert read_dimensions(str(tmp_path)) == (32, (32, 32, 32))
    assert_same_direction(embed_whole_images(backbone), network.vision_model(IMAGES).pooler_output)
    ids = [[3, 4, 5, 1] + [padding_id] * 2, [1] + [padding_id] * 5, [5] * 5 + [1]]
    expected = network.text_model(torch.tensor(ids)).pooler_output
    assert_same_direction(backbone.embed_texts(TEXTS), expected)
    table = network.text_model.embeddings.token_embedding.weight
    assert_same_direction(backbone.embed_words(["Dog.", "red"]), table[[5, 4]])
    assert backbone.embed_words([]).shape == (0, 32)


def test_siglip_pools_only_the_tokens_of_a_region(tmp_path, cpu):
    tower = save_siglip(tmp_path).vision_model
    backbone, inside = load_backbone(str(tmp_path), cpu), torch.arange(16) % 3 == 0
    pooled = backbone.pool_regions(backbone.encode_images(IMAGES), inside.float().expand(2, 1, -1))
    assert_same_direction(pooled[:, 0], tower.head(tower(IMAGES).last_hidden_state[:, inside]))


def test_naflex_matches_transformers_on_its_square_grid(tmp_path, cpu):
    network = save_siglip(tmp_path, "Siglip2")
    patches = IMAGES.view(2, 3, 4, 8, 4, 8).permute(0, 2, 4, 3, 5, 1).reshape(2, 16, -1)
    expected = network.get_image_features(patches, torch.ones(2, 16), torch.full((2, 2), 4))
    backbone = load_backbone(str(tmp_path), cpu)
    assert_same_direction(embed_whole_images(backbone), expected.pooler_output)


def test_clip_matches_transformers(tiny_clip, cpu):
    network = hf.CLIPModel.from_pretrained(tiny_clip).requires_grad_(False)
    processor = hf.AutoImageProcessor.from_pretrained(tiny_clip)
    backbone = load_backbone(tiny_clip, cpu)
    mean, std = (
        torch.tensor(v)[:, None, None] for v in (processor.image_mean, processor.image_std)
    )
    expected = network.get_image_features((IMAGES / 2 + 0.5 - mean) / std).pooler_output
    assert_same_direction(embed_whole_images(backbone), expected)
    halves = torch.eye(2).repeat_interleave(8, dim=1).expand(2, -1, -1) + 1e-9
    top, bottom = backbone.pool_regions(backbone.encode_images(IMAGES), halves).unbind(1)
    assert not torch.allclose(top, bottom, atol=1e-3)
    texts = ["a red dog", "", "dog " * 100]
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_clip)
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=77, return_tensors="pt")
    expected = network.get_text_features(tokens["input_ids"], tokens["attention_mask"])
    assert_same_direction(backbone.embed_texts(texts), expected.pooler_output)


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("config.json", "[", "not a JSON object"),
        ("config.json", json.dumps({"model_type": "bert"}), "supports clip, siglip"),
        ("config.json", json.dumps({"model_type": "clip"}), "do not match its config"),
        ("model.safetensors", "<html>", "are damaged"),
        ("model.safetensors", None, r"has no model\.safetensors\.$"),
        ("tokenizer.json", "{}", "not a valid tokenizer"),
    ],
)
def test_invalid_models_are_rejected(tiny_clip, tmp_path, cpu, filename, content, message):
    shutil.copytree(tiny_clip, tmp_path, dirs_exist_ok=True)
    (tmp_path / filename).unlink()
    if content is not None:
        (tmp_path / filename).write_text(content)
    with pytest.raises(InputError, match=message):
        load_backbone(str(tmp_path), cpu)


def test_clip_loads_from_a_pickle(tiny_clip, tmp_path, cpu):
    shutil.copytree(tiny_clip, tmp_path, dirs_exist_ok=True)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    actual, expected = (
        embed_whole_images(load_backbone(str(m), cpu)) for m in (tmp_path, tiny_clip)
    )
    assert torch.equal(actual, expected)


def test_dinov2_matches_transformers(tmp_path, tiny_clip, cpu):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
    network = hf.Dinov2Model(hf.Dinov2Config(**sizes, image_size=64, patch_size=4)).eval()
    for parameter in network.requires_grad_(False).parameters():  # LayerScale starts at 1.
        parameter += 0.2 * torch.randn_like(parameter)
    network.save_pretrained(tmp_path)
    images = torch.rand(2, 3, 48, 48) * 2 - 1
    mean, std = torch.tensor([MEAN, STD])[..., None, None]
    states = network((images / 2 + 0.5 - mean) / std, output_hidden_states=True).hidden_states
    expected = F.layer_norm(torch.stack(states[1:], dim=1)[:, :, 1:], [32])
    actual = PatchEncoder(str(tmp_path), cpu).encode_images(images)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="expected dinov2"):
        PatchEncoder(tiny_clip, cpu)


def test_a_copy_of_siglip2_needs_only_the_json_tokenizer(tmp_path, cpu, monkeypatch):
    save_siglip(tmp_path)
    expected = load_backbone(str(tmp_path), cpu).embed_texts(TEXTS)
    monkeypatch.setattr(tokenization, "GEMMA_VOCABULARY_SIZE", TEXT["vocab_size"])
    assert torch.equal(load_backbone(str(tmp_path), cpu).embed_texts(TEXTS), expected)
