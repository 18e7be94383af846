"""The one table between our parameter names and those in the original's checkpoints."""

import re

from hammer.config import HammerConfig

type OriginalKey = tuple[str, int | None]
"""A checkpoint key and, if its tensor stacks the PROJECTIONS, the index of one of them."""

PROJECTIONS = ("query", "key", "value")
_BERT = "text_encoder.bert"
_PREFIXES = {
    "image_encoder.": "visual_encoder.",
    "text_encoder.words.": f"{_BERT}.embeddings.word_embeddings.",
    "text_encoder.positions.": f"{_BERT}.embeddings.position_embeddings.",
    "text_encoder.token_types.": f"{_BERT}.embeddings.token_type_embeddings.",
    "text_encoder.norm.": f"{_BERT}.embeddings.LayerNorm.",
    "token_head.": "text_encoder.classifier.",
    "binary_head.": "itm_head.",
    "type_head.": "cls_head.",
    "box_head.": "bbox_head.",
    "box_pooler.token": "cls_token_local",
    "box_pooler.text_norm.": "norm_layer_it_cross_atten.",
    "box_pooler.pool_norm.": "norm_layer_aggr.",
    "box_pooler.text_attention.out.": "it_cross_attn.out_proj.",
    "box_pooler.pool_attention.out.": "aggregator.out_proj.",
}
BERT_LAYER_PREFIXES = {
    "attention.out.": "attention.output.dense.",
    "attention.": "attention.self.",
    "attention_norm.": "attention.output.LayerNorm.",
    "cross_attention.out.": "crossattention.output.dense.",
    "cross_attention.": "crossattention.self.",
    "cross_norm.": "crossattention.output.LayerNorm.",
    "expand.": "intermediate.dense.",
    "reduce.": "output.dense.",
    "mlp_norm.": "output.LayerNorm.",
}
_STACKED = {"text_attention": "it_cross_attn", "pool_attention": "aggregator"}

TRAINING_ONLY = re.compile(
    r"temp|(image|text)_queue|queue_ptr|(vision|text)_proj\..+|\w+_m\..+|.+\.position_ids"
)
"""Entries of the original's checkpoints that inference never reads."""


def get_original_key(name: str, config: HammerConfig) -> OriginalKey:
    if match := re.fullmatch(r"(text|fusion)_encoder\.layers\.(\d+)\.(.+)", name):
        layer = int(match[2]) + (config.text_layers if match[1] == "fusion" else 0)
        return (
            f"{_BERT}.encoder.layer.{layer}.{replace_prefix(match[3], BERT_LAYER_PREFIXES)}",
            None,
        )
    if match := re.fullmatch(r"box_pooler\.(\w+)\.(query|key|value)\.(\w+)", name):
        return f"{_STACKED[match[1]]}.in_proj_{match[3]}", PROJECTIONS.index(match[2])
    return replace_prefix(name, _PREFIXES), None


def replace_prefix(name: str, prefixes: dict[str, str]) -> str:
    for local_prefix, original_prefix in prefixes.items():
        if name.startswith(local_prefix):
            return original_prefix + name.removeprefix(local_prefix)
    raise KeyError(name)
