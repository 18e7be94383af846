"""The cues that read the caption, `fg_text` and `bg_text`, and the scores of its words."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import Widths
from sgs.scoring.head import bank
from sgs.scoring.head.canonical import CanonicalCosine
from sgs.scoring.head.text import EncodedText

REGION_SHARE = 0.15
"""A region's share of its cue's cosine. The rest is the whole image's, which is more accurate."""
TERM_COUNT = 4 + bank.TERM_COUNT
MAX_BOILERPLATE_WORDS = 8
MARKING_MARGIN = 2.0
"""Words are marked only if the caption's log-odds of being unrelated to each region exceed this."""
MATCH_DEVIATIONS = 2.5
"""A word matches a region if their cosine is this many standard deviations above the mean of
unrelated pairs."""


class RelevanceModel(nn.Module):
    """The log-odds that a caption is unrelated to the subject, and to the background."""

    def __init__(self, width: int, cluster_count: int) -> None:
        super().__init__()
        self.canonical = CanonicalCosine(width)
        # Each side's expected cosine with its own counterpart: low for logos and vague headlines.
        self.image_expectation, self.caption_expectation = nn.Linear(width, 1), nn.Linear(width, 1)
        self.bank = bank.ReferenceBank(cluster_count, width)
        self.combination = nn.Linear(TERM_COUNT, 1)

    def forward(self, pooled: Tensor, captions: Tensor) -> Tensor:
        """Map `Regions.pooled` (N, 3, E) and captions (N, E) to log-odds (N, 2)."""
        log_odds: Tensor = self.combination(self.compute_terms(pooled, captions))
        return log_odds[..., 0]

    def compute_terms(self, pooled: Tensor, captions: Tensor) -> Tensor:
        """Return the terms (N, 2, TERM_COUNT). Only the first differs between the regions."""
        images, cosines = pooled[:, 2], torch.einsum("nrw,nw->nr", pooled, captions)
        shared = [
            self.canonical(images, captions),
            self.image_expectation(images),
            self.caption_expectation(captions),
            self.bank.compute_terms(images, captions),
        ]
        mixed = torch.lerp(cosines[:, 2:], cosines[:, :2], REGION_SHARE)
        return torch.cat(
            [mixed[..., None], torch.column_stack(shared)[:, None].expand(-1, 2, -1)], 2
        )


class WordModel(nn.Module):
    """Embeds words with a linear map of their token embeddings, so that they cost no pass."""

    region_means: Tensor
    match_moments: Tensor

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.projection = nn.Linear(widths.word, widths.embedding)
        self.register_buffer("region_means", torch.zeros(2, widths.embedding))
        self.register_buffer("match_moments", torch.tensor([0.0, 1.0]))  # Mean and deviation.

    def forward(self, pooled: Tensor, text: EncodedText, unrelated: Tensor) -> Tensor:
        """Return the word scores (M, 4) in the order of WORDS, given the log-odds (N, 2)."""
        cosines, matches = self.compute_matches(pooled, text)
        mean, deviation = self.match_moments
        mismatches = MATCH_DEVIATIONS - (matches - mean) / deviation
        conflicts = mismatches.minimum(unrelated.amin(1)[text.rows] - MARKING_MARGIN)
        return torch.column_stack([conflicts, conflicts, cosines])

    def compute_matches(self, pooled: Tensor, text: EncodedText) -> tuple[Tensor, Tensor]:
        """Return each word's cosines (M, 2) with the regions, and the larger centred one (M,)."""
        embeddings = F.normalize(self.projection(text.words), dim=-1)
        cosines = torch.einsum("mrw,mw->mr", pooled[text.rows, :2], embeddings)
        # Centring removes how well a word matches images in general.
        return cosines, (cosines - embeddings @ self.region_means.T).amax(1)


def detect_boilerplate(probe: nn.Linear, text: EncodedText) -> Tensor:
    """Return which captions (N, 1) say nothing of their image, such as "File photo"."""
    # `bincount` would synchronize a GPU, to size its result.
    word_counts = text.rows.new_zeros(len(text.captions))
    word_counts.index_add_(0, text.rows, torch.ones_like(text.rows))
    is_boilerplate: Tensor = probe(text.captions) > 0
    return is_boilerplate & (word_counts <= MAX_BOILERPLATE_WORDS)[:, None]
