"""The cue model, which adds the parts fitted on news and on surreal scenes."""

import torch
from torch import Tensor, nn

from sgs.scoring.backbones.base import Widths
from sgs.scoring.head.bank import TERM_COUNT, ReferenceBank
from sgs.scoring.head.cues import CueOutputs
from sgs.scoring.head.host_outputs import ABSTENTION
from sgs.scoring.head.legacy.cues import (
    CUES,
    SUBJECT_CUES,
    RegionAnalysis,
    RegionAnalyzer,
)
from sgs.scoring.head.regions import Regions
from sgs.scoring.head.text import EncodedText

REPLACED_MARGIN = 3.0
"""A whole caption is marked only if its log-odds of being unrelated to each region exceed this."""
SWAP_DISCOUNT = 1.5
"""How much each unit of `fg_bg` above 0 raises that margin."""
WORD_FIT_DEVIATIONS = 2.5
"""A word fits a region if their cosine is this many standard deviations above the mean of unrelated
pairs."""


def stack_cues(
    regions: Regions, captions: Tensor, inconsistency: Tensor, backdrop: Tensor
) -> Tensor:
    """Return the cues (N, 4) in the order of CUES. SUBJECT_CUES abstain without a subject."""
    cues = torch.column_stack([captions, inconsistency, backdrop])
    for name in SUBJECT_CUES:
        cues[:, CUES.index(name)].masked_fill_(regions.area == 0, ABSTENTION)
    return cues


class WeightedBank(ReferenceBank):
    weights: Tensor

    def __init__(self, cluster_count: int, width: int) -> None:
        super().__init__(cluster_count, width)
        self.register_buffer("weights", torch.zeros(TERM_COUNT))

    def forward(self, images: Tensor, captions: Tensor) -> Tensor:
        """Return a term (N,) of the log-odds that each caption is unrelated to its image."""
        return self.compute_terms(images, captions) @ self.weights


class RelevanceHead(nn.Module):
    """Computes the log-odds (N, 2) that a caption is unrelated to the subject and the background.

    It is linear in three cosines. The offsets model which images and captions match anything, and
    which, like logos and abstract headlines, match even their own counterpart weakly.
    """

    cosine_weights: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("cosine_weights", torch.zeros(2, 3))
        self.image_offset = nn.Linear(width, 1)
        self.caption_offset = nn.Linear(width, 1)

    def forward(self, pooled: Tensor, captions: Tensor) -> Tensor:
        cosines = torch.einsum("nrw,nw->nr", pooled, captions)
        offsets: Tensor = self.image_offset(pooled[:, 2]) + self.caption_offset(captions)
        return cosines @ self.cosine_weights.T + offsets


class NewsCueModel(RegionAnalyzer):
    """Computes the four cues. Any caption but boilerplate is scored, even without a subject."""

    max_boilerplate_words = 8
    word_cosine_moments: Tensor
    fingerprint: Tensor

    def __init__(
        self, widths: Widths, code_width: int, surreal_count: int, ordinary_count: int
    ) -> None:
        super().__init__(widths, code_width, surreal_count, ordinary_count)
        self.relevance = RelevanceHead(widths.embedding)
        self.bank = WeightedBank(1, widths.embedding)  # It adds nothing until it is replaced.
        self.boilerplate = nn.Linear(widths.embedding, 1)
        # Subtracted from `fg_bg`. The fit sets it to zero, since other values lowered recall.
        self.background_bias = nn.Linear(widths.embedding, 1)
        self.backdrop_probe = nn.Linear(2 * widths.embedding + 1, 1)
        self.register_buffer("word_cosine_moments", torch.tensor([0.0, 1.0]))  # Mean and deviation.
        self.register_buffer("fingerprint", torch.zeros(widths.word))  # Of the backbone.

    def forward(self, regions: Regions, text: EncodedText) -> CueOutputs:
        """Score N captions, each against its row of `regions`."""
        analysis = self.analyze_regions(regions, text)
        backdrop = self.backdrop_probe(self.stack_backdrop_inputs(regions))[:, 0]
        unrelated = self.relevance(regions.pooled, text.captions)
        unrelated += self.bank(regions.pooled[:, 2], text.captions)[:, None]
        inconsistency = analysis.inconsistency - self.background_bias(regions.pooled[:, 1])[:, 0]
        captions = self.compute_caption_cues(regions, text, analysis, unrelated)
        cues = stack_cues(regions, captions, inconsistency, backdrop)
        conflicts = self._score_words(regions, text, analysis, unrelated)
        return self.build_outputs(regions, text, analysis, cues, backdrop, conflicts)

    def stack_backdrop_inputs(self, regions: Regions) -> Tensor:
        """Return the background's and the image's embeddings, and the prompts' log-odds."""
        return torch.cat([regions.pooled[:, 1:].flatten(1), self.backdrop(regions)[:, None]], dim=1)

    def compute_caption_cues(
        self, regions: Regions, text: EncodedText, analysis: RegionAnalysis, unrelated: Tensor
    ) -> Tensor:
        """Return `fg_text` and `bg_text` (N, 2). A fit passes out-of-fold `unrelated`."""
        contradicted = self._find_contradictions(regions, analysis)
        conflicts = self._compute_conflicts(analysis).masked_fill(~contradicted, -torch.inf)
        # `bincount` would synchronize a GPU, to size its result.
        counts = text.rows.new_zeros(len(unrelated))
        counts.index_add_(0, text.rows, torch.ones_like(text.rows))
        is_short = counts <= self.max_boilerplate_words
        is_boilerplate = (self.boilerplate(text.captions) > 0) & is_short[:, None]
        return unrelated.maximum(conflicts).masked_fill(is_boilerplate, ABSTENTION)

    def _compute_conflicts(self, analysis: RegionAnalysis) -> Tensor:
        """Return the log-odds (N, 2) that each caption contradicts the subject and background."""
        return analysis.caption_conflicts

    def _find_contradictions(self, regions: Regions, analysis: RegionAnalysis) -> Tensor:
        # The description classifier was fitted on images with a subject only.
        return (analysis.caption_conflicts > self.floors[:2]) & (regions.area[:, None] > 0)

    def _score_words(
        self, regions: Regions, text: EncodedText, analysis: RegionAnalysis, unrelated: Tensor
    ) -> Tensor:
        """Return each word's log-odds (M, 2) of being false, given a flag from the caption cues."""
        # Where the subject comes from another scene, that explains a conflict with one region.
        swap_log_odds = (analysis.inconsistency * (regions.area > 0)).relu()
        replaced = (unrelated.amin(1) - REPLACED_MARGIN - SWAP_DISCOUNT * swap_log_odds)[text.rows]
        mean, deviation = self.word_cosine_moments
        word_mismatch = WORD_FIT_DEVIATIONS - (analysis.word_fit - mean) / deviation
        is_edit = self._find_contradictions(regions, analysis) & (swap_log_odds == 0)[:, None]
        edited = analysis.logits.words.masked_fill(~is_edit[text.rows], -torch.inf)
        return edited.maximum(replaced.minimum(word_mismatch)[:, None])
