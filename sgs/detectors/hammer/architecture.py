"""HAMMER's dimensions, from the original's config keys."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from hammer.config import HammerConfig
from sgs.base.errors import InputError
from sgs.base.files import read_text
from sgs.config.fields import Count
from sgs.config.schema import ModelConfig

STANDARD_BERT_CONFIG = Path("configs/config_bert.json")


class BertConfig(BaseModel):
    hidden_size: Count = HammerConfig.width
    num_attention_heads: Count = HammerConfig.heads
    intermediate_size: Count = HammerConfig.mlp_width
    num_hidden_layers: Count = HammerConfig.text_layers + HammerConfig.fusion_layers
    fusion_layer: Count = HammerConfig.text_layers
    vocab_size: Count = HammerConfig.vocab_size
    max_position_embeddings: Count = HammerConfig.max_positions
    hidden_dropout_prob: float = HammerConfig.dropout


def build_architecture(config: ModelConfig) -> HammerConfig:
    bert = _read_bert_config(config.bert_config)
    if config.vision_width not in (None, bert.hidden_size):
        raise InputError(
            f"vision_width is {config.vision_width}, but must equal the hidden_size of "
            f"bert_config, {bert.hidden_size}."
        )
    if bert.hidden_size % bert.num_attention_heads or bert.fusion_layer >= bert.num_hidden_layers:
        raise InputError(
            f"{config.bert_config}: num_attention_heads must divide hidden_size, and fusion_layer "
            "must be below num_hidden_layers."
        )
    return HammerConfig(
        image_res=config.image_res,
        image_layers=config.vision_layers,
        width=bert.hidden_size,
        heads=bert.num_attention_heads,
        mlp_width=bert.intermediate_size,
        text_layers=bert.fusion_layer,
        fusion_layers=bert.num_hidden_layers - bert.fusion_layer,
        vocab_size=bert.vocab_size,
        max_positions=bert.max_position_embeddings,
        dropout=bert.hidden_dropout_prob,
    )


def _read_bert_config(path: Path | None) -> BertConfig:
    if path is None or (path == STANDARD_BERT_CONFIG and not path.exists()):
        return BertConfig()
    try:
        return BertConfig.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        location = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"{path} is not a BERT config: {location}{first['msg']}.") from error
