"""The frozen public encoders under hammer-small: DINOv2-small and a six-layer MiniLM."""

from typing import Any

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.config import HammerConfig
from hammer.encoders import TextEncoder
from hammer.images import MEAN, STD
from hammer.meta import use_meta_device
from hammer.pretrained import Weights, load_bert, load_vit

BACKBONES = HammerConfig(image_res=224, patch_size=14, width=384, mlp_width=1536)
IMAGE_HEADS = 6
FEATURE_BLOCKS = (3, 7, 11)  # Early blocks encode editing artifacts; the last, semantics.
IMAGE_FEATURES = len(FEATURE_BLOCKS) * BACKBONES.width
GRID = BACKBONES.grid_size
NORMALIZATIONS = (MEAN, STD, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)  # HAMMER's, DINOv2's
SEP = 102


class ImageBackbone(nn.Module):
    """Maps HAMMER's pixels (B, 3, R, R), at any R, to features (B, 1 + GRID², IMAGE_FEATURES)."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        with use_meta_device():
            self.vit = VisionTransformer(
                img_size=BACKBONES.image_res,
                patch_size=BACKBONES.patch_size,
                embed_dim=BACKBONES.width,
                num_heads=IMAGE_HEADS,
                init_values=1.0,
                num_classes=0,
            )
        load_vit(self.vit, weights, BACKBONES)

    def forward(self, pixels: Tensor) -> Tensor:
        constants = torch.tensor(NORMALIZATIONS, device=pixels.device)
        mean, std, new_mean, new_std = constants[..., None, None]
        resized = F.interpolate(pixels.float(), BACKBONES.image_res, mode="bicubic")
        resized = ((resized * std + mean - new_mean) / new_std).to(pixels.dtype)
        block_outputs: Any = self.vit.forward_intermediates(
            resized,
            indices=list(FEATURE_BLOCKS),
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        tokens = [torch.cat([first, patches], dim=1) for patches, first in block_outputs]
        return torch.cat([F.layer_norm(x, x.shape[-1:]) for x in tokens], dim=-1)


class TextBackbone(nn.Module):
    """Maps ids (B, L) to features (B, L, D), with the sentence embedding replacing `[CLS]`."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        with use_meta_device():
            self.bert = TextEncoder(BACKBONES)
        load_bert(self.bert, "text_encoder", weights, BACKBONES)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        # HAMMER's captions have no [SEP], but MiniLM was trained with one.
        ids = F.pad(ids, (0, 1)).scatter(1, mask.sum(dim=1, keepdim=True), SEP)
        mask = F.pad(mask, (1, 0), value=True)
        tokens = self.bert(ids, mask)
        sentence = (tokens * mask[..., None]).sum(dim=1, keepdim=True)
        return F.layer_norm(torch.cat([sentence, tokens[:, 1:-1]], dim=1), tokens.shape[-1:])
