"""The consistency decoders: contextual within a modality, and semantic across the two."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cscl.config import CsclConfig
from cscl.positions import PositionCode
from cscl.selection import Padding, compute_similarity, select_rows
from hammer.layers import Attention, build_mlp, build_output_head

CONSISTENCY_WIDTHS = (256, 128, 64)


class CorrelationLayer(nn.Module):
    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.attention_norm = nn.LayerNorm(config.width)
        self.expand = nn.Linear(config.width, config.correlation_mlp_width)
        self.reduce = nn.Linear(config.correlation_mlp_width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.attention_norm(x + self.attention(x, x, mask))
        output: Tensor = self.mlp_norm(x + self.reduce(F.relu(self.expand(x), inplace=True)))
        return output


class Aggregator(nn.Module):
    """Adds to `x` a residual update from the selected rows of `context`."""

    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.attention = Attention(replace(config, heads=config.aggregator_heads))
        self.mlp = build_output_head(config.width, config.width)

    def forward(self, x: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
        output: Tensor = x + self.mlp(self.attention(x, context, mask))
        return output


class AttentionPooler(nn.Module):
    """Pools rows (B, L, D) into (B, 1, D) with a learned query."""

    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.token = nn.Parameter(nn.init.normal_(torch.empty(1, 1, config.width), std=0.02))
        self.norm = nn.LayerNorm(config.width)
        self.attention = Attention(config)

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        query = self.norm(self.token).expand(len(rows), -1, -1)
        pooled: Tensor = self.attention(query, self.norm(rows), mask)
        return pooled


class ContextDecoder(nn.Module):
    """Updates each row from its near, then its far, rows of the same modality."""

    def __init__(self, config: CsclConfig, positions: PositionCode, selected_count: int) -> None:
        super().__init__()
        self.positions, self.selected_count = positions, selected_count
        self.layers = nn.ModuleList(
            CorrelationLayer(config) for _ in range(config.correlation_layers)
        )
        self.consistency = build_mlp(config.width, *CONSISTENCY_WIDTHS)
        self.near, self.far = Aggregator(config), Aggregator(config)

    def correlate_rows(self, rows: Tensor, padding: Padding | None) -> tuple[Tensor, ...]:
        """Return the encoded rows (B, L, D), and each one's near and far indices (B, L, k)."""
        positions = self.positions(rows.shape[1])
        for layer in self.layers:
            rows = layer(rows + positions, padding and padding.is_attended)
        embedded = self.consistency(rows)
        similarity = compute_similarity(embedded, embedded)
        return rows, *select_rows(similarity, self.selected_count, padding, is_square=True)

    def forward(self, rows: Tensor, selections: Sequence[Tensor]) -> Tensor:
        """Update the rows. `selections` are near and far indices, each (B, 1 or heads, L, k)."""
        for aggregator, indices in zip((self.near, self.far), selections, strict=True):
            mask = rows.new_zeros((*indices.shape[:-1], rows.shape[1]), dtype=torch.bool)
            rows = aggregator(rows, rows, mask.scatter_(-1, indices, True))
        return rows


class SemanticDecoder(nn.Module):
    """Scores each row against the other modality, and pools the rows by those scores."""

    def __init__(self, config: CsclConfig, selected_count: int) -> None:
        super().__init__()
        self.selected_count = selected_count
        self.own_encoder = build_output_head(config.width, config.width)
        self.other_encoder = build_output_head(config.width, config.width)
        self.own_pooler, self.other_pooler = AttentionPooler(config), AttentionPooler(config)
        self.consistency = build_mlp(config.width, *CONSISTENCY_WIDTHS)
        self.near, self.far = Aggregator(config), Aggregator(config)

    def forward(
        self,
        class_token: Tensor,
        rows: Tensor,
        padding: Padding | None,
        other_rows: Tensor,
        other_padding: Padding | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the pooled feature (B, D), and each row's consistency score (B, L)."""
        rows = self.own_encoder(rows)
        other_mask = other_padding and other_padding.is_attended
        other = self.other_pooler(self.other_encoder(other_rows), other_mask)
        scores = compute_similarity(self.consistency(other), self.consistency(rows))
        mask = padding and F.pad(padding.is_real, (1, 0), value=True)
        pooled = self.own_pooler(torch.cat([class_token, rows], dim=1), mask)
        selections = select_rows(scores, self.selected_count, padding, is_square=False)
        for aggregator, indices in zip((self.near, self.far), selections, strict=True):
            pooled = aggregator(pooled, rows.take_along_dim(indices.mT, dim=1))
        return pooled[:, 0], scores[:, 0]
