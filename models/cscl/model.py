"""CSCL, without the parts that only training needs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cscl.backbone import FusionEncoder, ImageEncoder, TextEncoder
from cscl.config import CsclConfig
from cscl.consistency import ContextDecoder, SemanticDecoder
from cscl.positions import build_patch_code, build_token_code
from cscl.selection import Padding
from hammer.layers import build_output_head

BOX_THRESHOLD = 0.5  # The original applies it to the face types' logits, not probabilities.
ABSENT_LOGIT = -20.0


class CsclOutput(NamedTuple):
    binary_logits: Tensor  # (B, 2): pristine, fake
    type_logits: Tensor  # (B, 4), in the order of TYPES
    boxes: Tensor  # (B, 4): normalized (cx, cy, w, h); zeros for no box
    token_scores: Tensor  # (B, L - 1): consistency with the image; at most 0.5 means fake


class _EncodedPairs(NamedTuple):
    """The intermediate values that do not depend on the other samples of a batch."""

    image_token: Tensor  # (B, 1, D)
    text_token: Tensor  # (B, 1, D)
    patches: Tensor  # (B, P, D)
    near_patches: Tensor  # (B, P, k)
    far_patches: Tensor
    tokens: Tensor  # (B, N, D)
    near_tokens: Tensor  # (B, N, k)
    far_tokens: Tensor


class Cscl(nn.Module):
    """Detects, classifies and grounds edits.

    By default a sample's outputs do not depend on its batch. With `batched`, they do as in the
    original: head h of sample b uses the near and far sets of sample (heads * b + h) mod B.
    `chunk_size` bounds the samples computed at once, and so the memory, in either mode.
    """

    def __init__(self, config: CsclConfig, *, batched: bool = False, chunk_size: int = 8) -> None:
        super().__init__()
        self.config, self.batched, self.chunk_size = config, batched, chunk_size
        self.image_encoder = ImageEncoder(config)
        self.text_encoder = TextEncoder(config)
        self.fusion_encoder = FusionEncoder(config)
        self.image_context = ContextDecoder(
            config, build_patch_code(config), config.selected_patches
        )
        self.text_context = ContextDecoder(config, build_token_code(config), config.selected_tokens)
        self.image_semantics = SemanticDecoder(config, config.selected_patches)
        self.text_semantics = SemanticDecoder(config, config.selected_tokens)
        self.image_pooler = nn.Linear(config.width, config.width)
        self.text_pooler = nn.Linear(config.width, config.width)
        self.pair_encoder = build_output_head(2 * config.width, config.width)
        self.binary_head = build_output_head(config.width, 2)
        self.image_type_head = build_output_head(config.width, 2)
        self.text_type_head = build_output_head(config.width, 2)
        self.box_head = build_output_head(config.width, 4)

    def forward(
        self,
        pixels: Tensor,
        ids: Tensor,
        mask: Tensor,
        image_index: Tensor,
        caption_index: Tensor | None = None,
    ) -> CsclOutput:
        """Score captions `ids` (B, L), padded with 0 where `mask` is false, with their images.

        `pixels` (U, 3, R, R) are the distinct images, normalized; `image_index` (B,) selects them.
        With `caption_index` (B,), `ids` and `mask` hold each caption once.
        """
        if caption_index is not None:
            ids, mask = ids[caption_index], mask[caption_index]
        token_count = ids.shape[1] - 1
        extension = (0, max(self.config.selected_tokens - token_count, 0))
        ids, mask = F.pad(ids, extension), F.pad(mask, extension)
        samples = torch.arange(len(ids), device=ids.device)
        chunks = samples.split(self.chunk_size)
        parts = [self._encode_pairs(pixels, ids[c], mask[c], image_index[c]) for c in chunks]
        encoded = _EncodedPairs(*map(torch.cat, zip(*parts, strict=True)))
        del parts
        sources = samples[:, None]
        if self.batched:
            heads = self.config.aggregator_heads
            sources = (heads * sources + torch.arange(heads, device=ids.device)) % len(ids)
        outputs = [self._decode_pairs(encoded, c, sources[c], mask[c]) for c in chunks]
        binary, types, boxes, scores = map(torch.cat, zip(*outputs, strict=True))
        return CsclOutput(binary, types, boxes, scores[:, :token_count])

    def _build_padding(self, mask: Tensor) -> Padding:
        is_real = mask[:, 1:]
        positions = torch.arange(is_real.shape[1], device=mask.device)
        # A short caption is extended to `selected_tokens` with its own padding.
        selectable_count = len(positions) if self.batched else self.config.selected_tokens
        return Padding(
            is_real, is_real | (positions == 0), is_real | (positions < selectable_count)
        )

    def run_backbone(
        self, pixels: Tensor, ids: Tensor, mask: Tensor, image_index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the fused image (B, 1 + P, D) and text (B, L, D)."""
        distinct, inverse = image_index.unique(return_inverse=True)
        image = self.image_encoder(pixels[distinct])[inverse]
        image, text = self.fusion_encoder(image, self.text_encoder(ids, mask), mask)
        return image, text

    def _encode_pairs(
        self, pixels: Tensor, ids: Tensor, mask: Tensor, image_index: Tensor
    ) -> _EncodedPairs:
        image, text = self.run_backbone(pixels, ids, mask, image_index)
        return _EncodedPairs(
            image[:, :1].clone(),
            text[:, :1].clone(),
            *self.image_context.correlate_rows(image[:, 1:], None),
            *self.text_context.correlate_rows(text[:, 1:], self._build_padding(mask)),
        )

    def _decode_pairs(
        self, encoded: _EncodedPairs, samples: Tensor, sources: Tensor, mask: Tensor
    ) -> CsclOutput:
        """Return the outputs, with the near and far sets of samples `sources` (B, 1 or heads)."""
        padding = self._build_padding(mask)
        image_token, text_token = encoded.image_token[samples], encoded.text_token[samples]
        patches = self.image_context(
            encoded.patches[samples], (encoded.near_patches[sources], encoded.far_patches[sources])
        )
        tokens = self.text_context(
            encoded.tokens[samples], (encoded.near_tokens[sources], encoded.far_tokens[sources])
        )
        image, _ = self.image_semantics(image_token, patches, None, tokens, padding)
        text, token_scores = self.text_semantics(text_token, tokens, padding, patches, None)
        pooled = torch.cat([self.text_pooler(text_token), self.image_pooler(image_token)], dim=-1)
        image_types = self.image_type_head(image)
        text_types = self.text_type_head(text).where(padding.is_real[:, :1], ABSENT_LOGIT)
        has_box = (image_types >= BOX_THRESHOLD).any(dim=1, keepdim=True)
        return CsclOutput(
            binary_logits=self.binary_head(self.pair_encoder(pooled[:, 0].tanh())),
            type_logits=torch.cat([image_types, text_types], dim=1),
            boxes=self.box_head(image).float().sigmoid() * has_box,
            token_scores=token_scores,
        )
