"""The cues that need no caption: `fg_bg`, `backdrop` and `generated`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import FEATURE_LAYER_COUNT, Widths
from sgs.scoring.head.canonical import CanonicalCosine
from sgs.scoring.head.regions import Regions

TOKEN_SCALE = 0.5
"""The length of each layer's mean token in a probe's input, beside embeddings of length 1."""
PROMPT_SCALE = 100


def _scale_tokens(means: Tensor) -> Tensor:
    return TOKEN_SCALE * F.normalize(means, dim=-1).flatten(1)


class ConsistencyModel(nn.Module):
    """`fg_bg`: a linear probe for composites, and the agreement of the subject with its scene."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.probe = nn.Linear(2 * (widths.embedding + (FEATURE_LAYER_COUNT - 1) * widths.patch), 1)
        self.canonical = CanonicalCosine(widths.patch)
        self.agreement_weight = nn.Parameter(torch.zeros(()))

    @staticmethod
    def stack_inputs(regions: Regions) -> Tensor:
        # The first layer's tokens are left out, as they mostly describe texture and seams.
        parts = regions.pooled[:, :2].flatten(1), _scale_tokens(regions.means[:, :, 1:])
        return torch.cat(parts, dim=1)

    @staticmethod
    def get_sides(regions: Regions) -> tuple[Tensor, ...]:
        """Return the last layer's unit mean tokens (B, W) of the subject and the background."""
        return F.normalize(regions.means[:, :, -1], dim=-1).unbind(1)

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Return `fg_bg` and `sim_fg_bg` (B,)."""
        agreement = self.canonical(*self.get_sides(regions))
        log_odds = self.probe(self.stack_inputs(regions))[:, 0]
        return log_odds - self.agreement_weight * agreement, agreement


class BackdropModel(nn.Module):
    """`backdrop`: a probe for impossible scenes, and prompts for people in uninhabitable places."""

    mean: Tensor
    uninhabitable: Tensor
    ordinary: Tensor

    def __init__(self, widths: Widths, prompt_counts: tuple[int, int]) -> None:
        super().__init__()
        self.probe = nn.Linear(widths.embedding + widths.patch, 1)
        self.register_buffer("mean", torch.zeros(widths.embedding))
        self.register_buffer("uninhabitable", torch.zeros(prompt_counts[0], widths.embedding))
        self.register_buffer("ordinary", torch.zeros(prompt_counts[1], widths.embedding))
        self.prompt_scaling = nn.Linear(1, 1)  # To the scale of the probe.

    @staticmethod
    def stack_inputs(regions: Regions) -> Tensor:
        return torch.cat([regions.pooled[:, 1], _scale_tokens(regions.means[:, 1, -1:])], dim=1)

    @staticmethod
    def isolate_background(regions: Regions) -> Tensor:
        """Return the background's embedding, extrapolated away from the whole image's."""
        # Attention in the earlier layers leaks the subject into the background's tokens.
        return 2 * regions.pooled[:, 1] - regions.pooled[:, 2]

    def compare_prompts(self, regions: Regions) -> Tensor:
        """Return the log-odds (B, 1) that the background is an uninhabitable place."""
        scenes = PROMPT_SCALE * (self.isolate_background(regions) - self.mean)
        uninhabitable, ordinary = (
            (scenes @ prompts.T).logsumexp(1, keepdim=True)
            for prompts in (self.uninhabitable, self.ordinary)
        )
        return uninhabitable - ordinary

    def forward(self, regions: Regions) -> Tensor:
        """Return `backdrop` (B,)."""
        prompted = self.prompt_scaling(self.compare_prompts(regions))[:, 0]
        # A volcano or a galaxy is an ordinary news picture unless people stand in it.
        prompted = prompted.masked_fill(regions.area == 0, -torch.inf)
        return torch.logaddexp(self.probe(self.stack_inputs(regions))[:, 0], prompted)


class ProvenanceModel(nn.Module):
    """`generated`: a linear probe on the whole image."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.probe = nn.Linear(widths.embedding + FEATURE_LAYER_COUNT * widths.patch, 1)

    @staticmethod
    def stack_inputs(regions: Regions) -> Tensor:
        means = torch.lerp(regions.means[:, 1], regions.means[:, 0], regions.area[:, None, None])
        return torch.cat([regions.pooled[:, 2], _scale_tokens(means)], dim=1)

    def forward(self, regions: Regions) -> Tensor:
        """Return `generated` (B,)."""
        log_odds: Tensor = self.probe(self.stack_inputs(regions))
        return log_odds[:, 0]
