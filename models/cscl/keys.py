"""The table between our parameter names and those in the original's checkpoints."""

import re

from hammer.keys import BERT_LAYER_PREFIXES, PROJECTIONS, OriginalKey, replace_prefix

_VIT, _ROBERTA = "meter.vit_model.visual", "meter.text_transformer"
_BERT_LAYERS = {
    "text_encoder.layers.": f"{_ROBERTA}.encoder.layer.",
    "fusion_encoder.image_layers.": "meter.cross_modal_image_layers.",
    "fusion_encoder.text_layers.": "meter.cross_modal_text_layers.",
}
_CLIP_LAYER_PREFIXES = {
    "attn.qkv.": "attn.in_proj_",
    "attn.proj.": "attn.out_proj.",
    "norm": "ln_",
    "mlp.fc1.": "mlp.c_fc.",
    "mlp.fc2.": "mlp.c_proj.",
}
_CORRELATION_LAYER_PREFIXES = {
    "attention.": "self_attn.",
    "attention_norm.": "norm1.",
    "mlp_norm.": "norm2.",
    "expand.": "FFN.0.",
    "reduce.": "FFN.2.",
}
_AGGREGATOR_PREFIXES = {
    "near.attention.": "aggregator.",
    "near.mlp.": "aggregator_mlp.",
    "far.attention.": "aggregator_2.",
    "far.mlp.": "aggregator_mlp_2.",
}
_CONTEXT_PREFIXES = {**_AGGREGATOR_PREFIXES, "consistency.": "consist_encoder."}
_SEMANTIC_PREFIXES = {
    **_AGGREGATOR_PREFIXES,
    "consistency.": "consist_encoder_feat.",
    "own_encoder.": "feat_encoder.",
    "own_pooler.token": "cls_token_feat",
    "own_pooler.norm.": "norm_layer_feat.",
    "own_pooler.attention.": "aggregator_feat.",
    "other_encoder.": "cross_encoder.",
    "other_pooler.token": "cls_token_cross",
    "other_pooler.norm.": "norm_layer_cross.",
    "other_pooler.attention.": "aggregator_cross.",
}
_LAYERS = {
    **{
        local_prefix: (original_prefix, BERT_LAYER_PREFIXES)
        for local_prefix, original_prefix in _BERT_LAYERS.items()
    },
    "image_encoder.layers.": (f"{_VIT}.transformer.resblocks.", _CLIP_LAYER_PREFIXES),
    **{
        f"{local_prefix}_context.layers.": (
            f"{original_prefix}_intra_model.correlation_model.layers.",
            _CORRELATION_LAYER_PREFIXES,
        )
        for local_prefix, original_prefix in (("image", "img"), ("text", "text"))
    },
}
_PREFIXES = {
    "image_encoder.patches.": f"{_VIT}.conv1.",
    "image_encoder.token": f"{_VIT}.class_embedding",
    "image_encoder.positions": f"{_VIT}.positional_embedding",
    "image_encoder.input_norm.": f"{_VIT}.ln_pre.",
    "image_encoder.output_norm.": f"{_VIT}.ln_post.",
    "text_encoder.words.": f"{_ROBERTA}.embeddings.word_embeddings.",
    "text_encoder.positions.": f"{_ROBERTA}.embeddings.position_embeddings.",
    "text_encoder.token_types.": f"{_ROBERTA}.embeddings.token_type_embeddings.",
    "text_encoder.norm.": f"{_ROBERTA}.embeddings.LayerNorm.",
    "fusion_encoder.image_projection.": "meter.cross_modal_image_transform.",
    "fusion_encoder.text_projection.": "meter.cross_modal_text_transform.",
    "fusion_encoder.modalities.": "meter.token_type_embeddings.",
    "image_context.positions.projection.": "emb_img_pos.",
    "text_context.positions.projection.": "emb_text_pos.",
    "image_pooler.": "meter.cross_modal_image_pooler.dense.",
    "text_pooler.": "meter.cross_modal_text_pooler.dense.",
    "pair_encoder.": "fusion_head.",
    "binary_head.": "itm_head.",
    "image_type_head.": "cls_head_img.",
    "text_type_head.": "cls_head_text.",
    "box_head.": "bbox_head.",
    **{
        f"{local_module}.{local_prefix}": f"{original_module}.{original_prefix}"
        for local_module, original_module, prefixes in (
            ("image_context", "img_intra_model", _CONTEXT_PREFIXES),
            ("text_context", "text_intra_model", _CONTEXT_PREFIXES),
            ("image_semantics", "img_extra_model", _SEMANTIC_PREFIXES),
            ("text_semantics", "text_extra_model", _SEMANTIC_PREFIXES),
        )
        for local_prefix, original_prefix in prefixes.items()
    },
}

UNUSED = re.compile(
    r"\w+\.consist_encoder_cross\..+|.+\.position_ids"
    r"|meter\.(text_transformer\.pooler\..+|vit_model\.(positional_embedding|ln_final\..+))"
)
"""Entries of the original's checkpoints that inference never reads."""


def get_original_key(name: str) -> OriginalKey:
    if layer := re.fullmatch(r"(.+layers\.)(\d+)\.(.+)", name):
        prefix, prefixes = _LAYERS[layer[1]]
        key = f"{prefix}{layer[2]}.{replace_prefix(layer[3], prefixes)}"
        if layer[1] in _BERT_LAYERS:
            return key, None
    else:
        key = replace_prefix(name, _PREFIXES)
    # Outside BERT's layers, the original uses `nn.MultiheadAttention`.
    if match := re.fullmatch(r"(.+)\.(query|key|value)\.(\w+)", key):
        return f"{match[1]}.in_proj_{match[3]}", PROJECTIONS.index(match[2])
    return key.replace(".out.", ".out_proj."), None
