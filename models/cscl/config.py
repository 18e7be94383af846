"""CSCL's dimensions. The defaults are those of the released checkpoint."""

from dataclasses import dataclass

from hammer.config import HammerConfig


@dataclass(frozen=True)
class CsclConfig(HammerConfig):
    image_layers: int = 11
    text_layers: int = 12
    vocab_size: int = 50265
    max_positions: int = 514
    dropout: float = 0.0
    correlation_layers: int = 3
    correlation_mlp_width: int = 1024
    aggregator_heads: int = 4
    selected_patches: int = 16
    selected_tokens: int = 8
