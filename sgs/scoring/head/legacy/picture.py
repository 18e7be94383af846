"""The cues that need no caption: `fg_bg` and `backdrop`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import FEATURE_LAYER_COUNT, Widths
from sgs.scoring.head.regions import Regions

CODE_WIDTH = 136
SHARED_WIDTH = 64
PROMPT_SCALE = 100


def flatten_regions(regions: Regions) -> Tensor:
    """Concatenate each image's region vectors, at unit length: (B, D)."""
    means = F.normalize(regions.means, dim=-1)
    return torch.cat([regions.pooled.flatten(1), means.flatten(1)], dim=1)


class Separation(NamedTuple):
    """The outputs of `RegionSeparator`.

    embeddings: centred embeddings (B, 2, E) of the subject and the scene, as if encoded alone.
    agreement: the cosine (B,) of the two embeddings in the space where authentic pairs agree.
    mismatch: the output (B,) of a linear probe for subjects from another scene.
    """

    embeddings: Tensor
    agreement: Tensor
    mismatch: Tensor


class RegionSeparator(nn.Module):
    """Separates the subject's and the background's features, which attention has mixed."""

    mean: Tensor
    unmixing: Tensor
    basis: Tensor
    canonical: Tensor
    probe: Tensor

    def __init__(self, widths: Widths, code_width: int) -> None:
        super().__init__()
        width = 3 * widths.embedding + 2 * FEATURE_LAYER_COUNT * widths.patch
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("unmixing", torch.zeros(width, 2 * code_width))
        self.register_buffer("basis", torch.zeros(2, code_width, widths.embedding))
        self.register_buffer("canonical", torch.zeros(2, code_width, min(SHARED_WIDTH, code_width)))
        self.register_buffer("probe", torch.zeros(width))

    def forward(self, regions: Regions) -> Separation:
        centred = flatten_regions(regions) - self.mean
        codes = (centred @ self.unmixing).unflatten(1, (2, -1))
        subject, scene = torch.einsum("brc,rcs->rbs", codes, self.canonical)
        embeddings = torch.einsum("brc,rcw->brw", codes, self.basis)
        return Separation(embeddings, F.cosine_similarity(subject, scene), centred @ self.probe)


class RegionConsistencyHead(nn.Module):
    """Computes the log-odds (B,) that the subject comes from another scene."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(2, 1)

    def forward(self, separation: Separation) -> Tensor:
        odds: Tensor = self.linear(torch.stack([separation.agreement, separation.mismatch], dim=1))
        return odds[:, 0]


class PromptBackdropHead(nn.Module):
    """Computes the log-odds (B,) that the background matches a surreal prompt."""

    mean: Tensor
    surreal: Tensor
    ordinary: Tensor

    def __init__(self, width: int, surreal_count: int, ordinary_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("surreal", torch.zeros(surreal_count, width))
        self.register_buffer("ordinary", torch.zeros(ordinary_count, width))

    @staticmethod
    def embed_background(regions: Regions) -> Tensor:
        # Subtracting part of the subject keeps a costume from matching a prompt.
        return regions.pooled[:, 1] - 0.3 * regions.pooled[:, 0]

    def forward(self, regions: Regions) -> Tensor:
        scene = PROMPT_SCALE * (self.embed_background(regions) - self.mean)
        return (scene @ self.surreal.T).logsumexp(1) - (scene @ self.ordinary.T).logsumexp(1)
