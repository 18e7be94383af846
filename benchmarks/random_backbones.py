"""A copy of the shipped scene head on backbones with random weights, which needs no download."""

from dataclasses import replace
from pathlib import Path

import torch
import transformers as hf
from inputs import WORDS
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sgs.base.files import hash_file
from sgs.config.head import HeadConfig
from sgs.fusion.calibration import Calibration

TOKENS = ["<pad>", "<bos>", "<unk>", "<eos>", *WORDS.lower().split()]
TEXT_OPTIONS = {"vocab_size": len(TOKENS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 3}
MASK_BIAS_SUFFIX, SUBJECT_LOGIT_OFFSET = ".coarse.bias", 11
"""On a random backbone the mask logits are negative, so the subject's cues would abstain."""


def build_backbone_configs(layer_count: int) -> dict[str, hf.PreTrainedConfig]:
    """Return the published architectures by hub name, with a vocabulary of TOKENS."""
    tower = {"num_hidden_layers": layer_count}
    clip_tower = {**tower, "hidden_act": "gelu"}
    return {
        "laion/CLIP-ViT-B-32-laion2B-s34B-b79K": hf.CLIPConfig(
            vision_config=clip_tower, text_config=clip_tower | TEXT_OPTIONS
        ),
        "facebook/dinov2-small": hf.Dinov2Config(
            hidden_size=384, num_attention_heads=6, image_size=518, **tower
        ),
    }


def write_backbone(directory: Path, config: hf.PreTrainedConfig) -> str:
    """Write random weights, a tokenizer and an image processor; return `directory` as a name."""
    torch.manual_seed(0)
    hf.AutoModel.from_config(config).save_pretrained(directory)
    hf.CLIPImageProcessor().save_pretrained(directory)
    ids = {token: index for index, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<bos> $A <eos>", None, [(token, ids[token]) for token in ("<bos>", "<eos>")]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    return str(directory)


def write_scene_head(directory: Path, layer_count: int) -> Path:
    """Write the random backbones, a head file that names them, and its calibration.

    The fitted tensors are the shipped ones, so the cost is the same and the scores are meaningless.
    """
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    shipped_path, path = HeadConfig().weights_file, directory / "scene-head.safetensors"
    with safe_open(shipped_path, "pt") as file:
        metadata = file.metadata()
    for name, config in build_backbone_configs(layer_count).items():
        if any(name in value for value in metadata.values()):
            model = write_backbone(directory / config.model_type, config)
            metadata = {key: value.replace(name, model) for key, value in metadata.items()}
    tensors = load_file(shipped_path)
    (mask_bias,) = (tensor for name, tensor in tensors.items() if name.endswith(MASK_BIAS_SUFFIX))
    mask_bias[0] += SUBJECT_LOGIT_OFFSET
    save_file(tensors, path, metadata)
    calibration = Calibration.load(shipped_path.with_name("calibration.json"))
    replace(calibration, head=hash_file(path)).save(path.with_name("calibration.json"))
    return path
