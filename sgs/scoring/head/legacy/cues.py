"""The fitted model from region and text embeddings to cues."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgs.scoring.backbones.base import Widths
from sgs.scoring.cue_specs import CUE_SPECS
from sgs.scoring.head.cues import CueOutputs
from sgs.scoring.head.legacy.caption import (
    CENTRED_COSINES,
    CaptionClassifier,
    CaptionFeatureExtractor,
    CaptionLogits,
)
from sgs.scoring.head.legacy.formats import Format4
from sgs.scoring.head.legacy.picture import (
    PromptBackdropHead,
    RegionConsistencyHead,
    RegionSeparator,
)
from sgs.scoring.head.regions import Regions
from sgs.scoring.head.text import EncodedText

CUES = Format4.cue_names
SUBJECT_CUES = tuple(name for name in CUES if CUE_SPECS[name].needs_subject)


class RegionAnalysis(NamedTuple):
    """The outputs of `RegionAnalyzer.analyze_regions` for N captions with M words.

    inconsistency, agreement: `fg_bg` and `sim_fg_bg` (N,).
    logits: the description classifier's outputs.
    caption_conflicts: its log-odds (N, 2), at their floors where the caption describes no scene.
    word_cosines: each word's cosines (M, 2) with the subject and the background.
    word_fit: each word's largest centred cosine (M,) with a region.
    """

    inconsistency: Tensor
    agreement: Tensor
    logits: CaptionLogits
    caption_conflicts: Tensor
    word_cosines: Tensor
    word_fit: Tensor


class RegionAnalyzer(nn.Module):
    """The parts that are fitted on outlined photos. A subclass turns their outputs into cues."""

    floors: Tensor

    def __init__(
        self, widths: Widths, code_width: int, surreal_count: int, ordinary_count: int
    ) -> None:
        super().__init__()
        self.widths, width = widths, widths.embedding
        self.separator = RegionSeparator(widths, code_width)
        self.consistency = RegionConsistencyHead()
        self.backdrop = PromptBackdropHead(width, surreal_count, ordinary_count)
        self.extractor = CaptionFeatureExtractor(widths)
        self.classifier = CaptionClassifier()
        self.caption_gate = nn.Linear(width, 1)  # The log-odds that a caption describes a scene.
        self.register_buffer("floors", torch.full((len(CUES),), -torch.inf))

    def analyze_regions(self, regions: Regions, text: EncodedText) -> RegionAnalysis:
        separation = self.separator(regions)
        features, word_cosines = self.extractor(text, regions, separation.embeddings)
        logits = self.classifier(features)
        return RegionAnalysis(
            self.consistency(separation),
            separation.agreement,
            logits,
            torch.where(self.caption_gate(text.captions) < 0, self.floors[:2], logits.captions),
            word_cosines,
            features.words[:, CENTRED_COSINES].amax(1),
        )

    @staticmethod
    def build_outputs(
        regions: Regions,
        text: EncodedText,
        analysis: RegionAnalysis,
        cues: Tensor,
        backdrop: Tensor,
        word_conflicts: Tensor,
    ) -> CueOutputs:
        cosines = torch.einsum("nrw,nw->nr", regions.pooled[:, :2], text.captions)
        picture = torch.stack([analysis.agreement, (-backdrop).sigmoid()], dim=1)
        words = torch.cat([word_conflicts, analysis.word_cosines], dim=1)
        return CueOutputs(cues, torch.cat([cosines, picture], dim=1), words)
