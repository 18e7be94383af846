"""The description classifier: whether a caption, or a word of it, contradicts a region."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import Widths
from sgs.scoring.head.regions import Regions
from sgs.scoring.head.text import EncodedText

WORD_KIND_COUNT = 2
"""The number of word types that are scored: words for a subject, and for a location."""
CAPTION_FEATURE_COUNT = 10
WORD_FEATURE_COUNT = 5 + WORD_KIND_COUNT
HIDDEN_WIDTH = 32
CENTRED_COSINES = slice(2, 5)
"""The features that hold the cosines with the centred subject, background and whole image."""


class CaptionFeatures(NamedTuple):
    """A few scalars per caption (N, 10) and per word (M, 7); `rows` (M,) has each word's caption.

    The classifier receives only these, never an embedding, so it cannot memorize the fitting data.
    """

    captions: Tensor
    words: Tensor
    rows: Tensor


class CaptionFeatureExtractor(nn.Module):
    region_means: Tensor

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        width = widths.embedding
        self.register_buffer("region_means", torch.zeros(3, width))
        self.visualness = nn.Linear(width, 1)
        self.word_projection = nn.Linear(widths.word, width + WORD_KIND_COUNT)

    def forward(
        self, text: EncodedText, regions: Regions, separated: Tensor
    ) -> tuple[CaptionFeatures, Tensor]:
        """Return the features, and each word's cosines (M, 2) with the subject and background."""
        # Centring removes how well a text matches images in general.
        views = torch.cat([separated, regions.pooled - self.region_means], dim=1)
        captions = [
            torch.einsum("nvw,nw->nv", torch.cat([views, regions.pooled], dim=1), text.captions),
            regions.area[:, None].sqrt(),
            self.visualness(text.captions).sigmoid(),
        ]
        projected = self.word_projection(text.words)
        embeddings = F.normalize(projected[:, :-WORD_KIND_COUNT], dim=-1)
        cosines = torch.einsum("mvw,mw->mv", views[text.rows], embeddings)
        uncentred = cosines[:, 2:4] + embeddings @ self.region_means[:2].T
        words = torch.cat([cosines, projected[:, -WORD_KIND_COUNT:].clamp(0, 1)], dim=1)
        return CaptionFeatures(torch.cat(captions, dim=1), words, text.rows), uncentred


class CaptionLogits(NamedTuple):
    """Log-odds of conflict with the subject and the background, per caption (N, 2) and word (M, 2).

    replaced: the log-odds (N,) that the whole caption is false, given a conflict.
    """

    captions: Tensor
    words: Tensor
    replaced: Tensor


def _build_mlp(input_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, HIDDEN_WIDTH),
        nn.GELU(),
        nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
        nn.GELU(),
        nn.Linear(HIDDEN_WIDTH, output_width),
    )


class CaptionClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.caption_norm = nn.BatchNorm1d(CAPTION_FEATURE_COUNT, affine=False)
        self.word_norm = nn.BatchNorm1d(WORD_FEATURE_COUNT, affine=False)
        self.word = _build_mlp(CAPTION_FEATURE_COUNT + WORD_FEATURE_COUNT, 4)
        self.caption = _build_mlp(CAPTION_FEATURE_COUNT + 4, 3)

    def forward(self, features: CaptionFeatures) -> CaptionLogits:
        captions, rows = self.caption_norm(features.captions), features.rows
        words = self.word(torch.cat([captions[rows], self.word_norm(features.words)], dim=1))
        # Two of a word's outputs are its conflicts; the other two are only inputs for the caption.
        index = rows[:, None].expand_as(words)
        maxima = words.new_zeros(len(captions), 4).scatter_reduce(
            0, index, F.softplus(words), "amax"
        )
        odds = self.caption(torch.cat([captions, maxima], dim=1))
        return CaptionLogits(odds[:, :2], words[:, :2], odds[:, 2])
