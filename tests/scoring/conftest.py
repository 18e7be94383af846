"""Tiny, randomly initialised models of the classes that the paper names."""

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sgs.runtime.device import Runtime

WORDS = [
    "a",
    "photo",
    "of",
    "person",
    "man",
    "dog",
    "moon",
    "beach",
    "street",
    "red",
    "blue",
    "is",
    "it",
    "real",
    "?",
    "yes",
    "no",
    "Yes",
    "No",
    "user",
]
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VISION = {**SMALL, "image_size": 32, "patch_size": 8, "initializer_range": 0.3}
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_CHAT = (
    "{% for message in messages %}user {% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part['text'] }}{% endif %}{% endfor %}{% endfor %} is"
)
PAD, END, START, UNKNOWN = range(4)
TEXT = {**SMALL, "vocab_size": 4 + len(WORDS), "pad_token_id": PAD, "bos_token_id": START}


def build_tokenizer(extra=(), add_special_tokens=True):
    vocabulary = ["[PAD]", "[END]", "[START]", "[UNK]", *WORDS, *extra]
    backend = Tokenizer(models.WordLevel({w: i for i, w in enumerate(vocabulary)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if add_special_tokens:
        special_tokens = [("[START]", START), ("[END]", END)]
        backend.post_processor = processors.TemplateProcessing(
            "[START] $A [END]", None, special_tokens
        )
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        eos_token="[END]",
        bos_token="[START]",
        unk_token="[UNK]",
        additional_special_tokens=list(extra),
    )


def save_model(factory, network, config, *parts):
    directory = factory.mktemp(network.__name__)
    torch.manual_seed(0)
    for part in (network(config=config), *parts):
        part.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def cpu():
    return Runtime.select("cpu")


@pytest.fixture(scope="session")
def tiny_blip(tmp_path_factory):
    text = {**TEXT, "sep_token_id": END, "eos_token_id": END, "initializer_range": 0.3}
    config = hf.BlipConfig(text_config=text, vision_config=VISION, initializer_range=0.3)
    image_processor = hf.BlipImageProcessor(size={"height": 32, "width": 32})
    processor = hf.BlipProcessor(image_processor, build_tokenizer())
    return save_model(tmp_path_factory, hf.BlipForConditionalGeneration, config, processor)


@pytest.fixture(scope="session")
def tiny_vit_gpt2(tmp_path_factory):
    decoder = hf.GPT2Config(
        n_embd=32, n_layer=1, n_head=2, vocab_size=TEXT["vocab_size"], initializer_range=0.3,
        bos_token_id=START, eos_token_id=END,
    )  # fmt: skip
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.ViTConfig(**VISION), decoder, decoder_start_token_id=START, pad_token_id=PAD
    )
    image_processor = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    return save_model(
        tmp_path_factory, hf.VisionEncoderDecoderModel, config, image_processor, build_tokenizer()
    )


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    config = hf.CLIPConfig(text_config={**TEXT, "eos_token_id": END}, vision_config=VISION)
    image_processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return save_model(tmp_path_factory, hf.CLIPModel, config, image_processor, build_tokenizer())


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    config = hf.Dinov2Config(**{k: v for k, v in VISION.items() if k != "intermediate_size"})
    image_processor = hf.BitImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return save_model(tmp_path_factory, hf.Dinov2Model, config, image_processor)


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    first = TEXT["vocab_size"]
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    config = hf.Qwen2VLConfig(
        text_config={**TEXT, "vocab_size": first + 4, "eos_token_id": END}
        | {"num_key_value_heads": 2, "rope_parameters": rope, "initializer_range": 0.3},
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2},
        vision_start_token_id=first,
        vision_end_token_id=first + 1,
        image_token_id=first + 2,
        video_token_id=first + 3,
    )
    processor = hf.Qwen2VLProcessor(
        hf.Qwen2VLImageProcessor(size={"shortest_edge": 56 * 56, "longest_edge": 140 * 140}),
        build_tokenizer(QWEN_TOKENS, add_special_tokens=False),
        hf.Qwen2VLVideoProcessor(),
        chat_template=QWEN_CHAT,
    )
    return save_model(tmp_path_factory, hf.Qwen2VLForConditionalGeneration, config, processor)
