"""The parts of earlier heads that compute differently from the current ones."""

import torch
from torch import Tensor

from sgs.runtime.transfers import HostCopy, copy_to_device
from sgs.scoring.head.cues import CueOutputs
from sgs.scoring.head.host_outputs import SubjectArrays
from sgs.scoring.head.images import scale_pixels
from sgs.scoring.head.legacy.cues import RegionAnalysis, RegionAnalyzer
from sgs.scoring.head.legacy.model import Format4Head
from sgs.scoring.head.legacy.news import NewsCueModel
from sgs.scoring.head.legacy.regions import RegionEncoder, embed_regions
from sgs.scoring.head.regions import MIN_SUBJECT_AREA, EncodedImages, Regions
from sgs.scoring.head.text import EncodedText
from sgs.scoring.head.words import MAX_WORD_COUNT

FORMAT_3_CONFLICT_OFFSETS = (1.0, 2.0)
"""Added to the description classifier's log-odds for the subject and the background."""


class Format3CueModel(NewsCueModel):
    """Weighs the description classifier more, and accepts boilerplate of any length."""

    max_boilerplate_words = MAX_WORD_COUNT

    def _compute_conflicts(self, analysis: RegionAnalysis) -> Tensor:
        conflicts = analysis.caption_conflicts
        return conflicts + copy_to_device(FORMAT_3_CONFLICT_OFFSETS, conflicts.device)


class Format2CueModel(RegionAnalyzer):
    """The cues of formats 1 and 2, which have only the parts fitted on outlined photos."""

    def forward(self, regions: Regions, text: EncodedText) -> CueOutputs:
        """Score N captions, each against its row of `regions`."""
        analysis, backdrop = self.analyze_regions(regions, text), self.backdrop(regions)
        picture = torch.stack([analysis.inconsistency, backdrop], dim=1)
        cues = torch.cat([analysis.caption_conflicts, picture], dim=1).maximum(self.floors)
        conflicts = analysis.logits.words.maximum(analysis.logits.replaced[text.rows, None])
        # Word scores assume that the caption is false, so a caption that raises no cue marks none.
        at_floor = (analysis.caption_conflicts <= self.floors[:2]).all(1)[text.rows, None]
        conflicts = torch.where(at_floor, conflicts.clamp(max=0), conflicts)
        return self.build_outputs(regions, text, analysis, cues, backdrop, conflicts)


class Format2RegionEncoder(RegionEncoder):
    """Keeps borders and small subjects, and detects no blank images."""

    def _encode_pixels(self, pixels: Tensor, masks: Tensor | None) -> EncodedImages:
        features, masks = self._segment_images(scale_pixels(pixels), masks)
        is_blank = masks.new_zeros(len(masks))
        return EncodedImages(embed_regions(self.backbone, features, masks), masks, is_blank)


class Format2Head(Format4Head):
    """Abstains on every cue where the image has no subject."""

    region_encoder_class = Format2RegionEncoder

    def _build_subjects(self, subject_copy: HostCopy, *, is_predicted: bool) -> SubjectArrays:
        masks, _ = subject_copy.wait_for_arrays()
        has_subject = masks.mean((1, 2)) >= MIN_SUBJECT_AREA
        return SubjectArrays(masks, has_subject, has_subject, is_predicted)
