"""The building blocks: attention, a post-norm BERT layer and the output head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.config import HammerConfig

BERT_EPSILON = 1e-12


class Attention(nn.Module):
    def __init__(self, config: HammerConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, dropout
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width)
        self.value = nn.Linear(config.width, config.width)
        self.out = nn.Linear(config.width, config.width)

    def project_heads(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries, keys and values, each (B, heads, length, width / heads)."""
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), self.key(context), self.value(context))
        )
        return query, key, value

    def merge_heads(self, attended: Tensor) -> Tensor:
        merged: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return merged

    def forward(self, x: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend from `x` (B, L, D) to the rows of `context` (B, S, D) where `mask` is true.

        `mask` is (B, S), or (B, 1 or heads, L, S).
        """
        if mask is None and self._should_reassociate(x, context):
            return self.merge_heads(self._attend_reassociated(x, context))
        attended = F.scaled_dot_product_attention(
            *self.project_heads(x, context),
            attn_mask=mask[:, None, None] if mask is not None and mask.ndim == 2 else mask,
            dropout_p=self.dropout if self.training else 0.0,
        )
        return self.merge_heads(attended)

    def _should_reassociate(self, x: Tensor, context: Tensor) -> bool:
        """Return whether `_attend_reassociated` is valid here and needs fewer operations."""
        # Packed layers have no `weight`, and 16-bit scores would be less accurate than fused ones.
        is_plain = isinstance(self.key, nn.Linear) and self.key.weight.dtype == torch.float32
        if self.training or torch.is_grad_enabled() or not is_plain:
            return False
        (_, length, width), context_length = x.shape, context.shape[1]
        reassociated_cost = length * (width + self.heads * context_length)
        return reassociated_cost < context_length * (width + length)

    def _attend_reassociated(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the attended values (B, heads, L, D / heads) without projecting `context`.

        The key weights are applied to the L queries, and the value weights to the weighted sums of
        `context`. The key bias cancels in the softmax, and the value bias passes through it.
        """
        key_weight, value_weight = (
            linear.weight.unflatten(0, (self.heads, -1)) for linear in (self.key, self.value)
        )
        query = self.query(x).unflatten(-1, (self.heads, -1)) * key_weight.shape[1] ** -0.5
        query = torch.einsum("blhe,hed->blhd", query, key_weight)
        weights = (query.flatten(1, 2) @ context.mT).softmax(dim=-1)
        sums = (weights @ context).view(query.shape)
        values = torch.einsum("blhd,hed->bhle", sums, value_weight)
        return values + self.value.bias.view(self.heads, 1, -1)


class TextLayer(nn.Module):
    def __init__(
        self, config: HammerConfig, *, has_cross_attention: bool, epsilon: float = BERT_EPSILON
    ) -> None:
        super().__init__()
        self.attention = Attention(config, config.dropout)
        self.attention_norm = nn.LayerNorm(config.width, eps=epsilon)
        if has_cross_attention:
            self.cross_attention = Attention(config, config.dropout)
            self.cross_norm = nn.LayerNorm(config.width, eps=epsilon)
        self.expand = nn.Linear(config.width, config.mlp_width)
        self.reduce = nn.Linear(config.mlp_width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width, eps=epsilon)
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        context: Tensor | None = None,
        context_mask: Tensor | None = None,
    ) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, x, mask)))
        if context is not None:
            attended = self.cross_attention(x, context, mask=context_mask)
            x = self.cross_norm(x + self.dropout(attended))
        output: Tensor = self.mlp_norm(x + self.dropout(self.reduce(F.gelu(self.expand(x)))))
        return output


def build_output_head(width: int, outputs: int) -> nn.Sequential:
    return build_mlp(width, 2 * width, 2 * width, outputs)


def build_mlp(inputs: int, first_width: int, second_width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, first_width),
        nn.LayerNorm(first_width),
        nn.GELU(),
        nn.Linear(first_width, second_width),
        nn.LayerNorm(second_width),
        nn.GELU(),
        nn.Linear(second_width, outputs),
    )
