"""The text and fusion encoders."""

from torch import Tensor, nn

from hammer.config import HammerConfig
from hammer.layers import BERT_EPSILON, TextLayer


class TextEncoder(nn.Module):
    """BERT's embeddings and its self-attention layers."""

    def __init__(self, config: HammerConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.width, padding_idx=0)
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.token_types = nn.Embedding(2, config.width)
        self.norm = nn.LayerNorm(config.width, eps=BERT_EPSILON)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            TextLayer(config, has_cross_attention=False) for _ in range(config.text_layers)
        )

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        embedded = self.words(ids) + self.token_types.weight[0]
        x: Tensor = self.dropout(self.norm(embedded + self.positions.weight[: ids.shape[1]]))
        for layer in self.layers:
            x = layer(x, mask)
        return x


class FusionEncoder(nn.Module):
    """BERT's upper layers, with cross-attention to the image."""

    def __init__(self, config: HammerConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            TextLayer(config, has_cross_attention=True) for _ in range(config.fusion_layers)
        )

    def forward(self, text: Tensor, mask: Tensor, image: Tensor) -> Tensor:
        for layer in self.layers:
            text = layer(text, mask, image)
        return text
