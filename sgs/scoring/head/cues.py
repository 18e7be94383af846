"""The fitted model from region and text embeddings to cues."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgs.scoring.backbones.base import Widths
from sgs.scoring.head.captions import RelevanceModel, WordModel, detect_boilerplate
from sgs.scoring.head.host_outputs import ABSTENTION
from sgs.scoring.head.pictures import BackdropModel, ConsistencyModel, ProvenanceModel
from sgs.scoring.head.regions import Regions
from sgs.scoring.head.text import EncodedText


class CueOutputs(NamedTuple):
    """cues (N, C) in the order of the format's `cue_names`, DETAILS (N, 4) and WORDS (M, 4)."""

    cues: Tensor
    details: Tensor
    words: Tensor


class CueModel(nn.Module):
    def __init__(self, widths: Widths, cluster_count: int, prompt_counts: tuple[int, int]) -> None:
        super().__init__()
        self.widths = widths
        self.relevance = RelevanceModel(widths.embedding, cluster_count)
        self.words = WordModel(widths)
        self.boilerplate = nn.Linear(widths.embedding, 1)
        self.consistency = ConsistencyModel(widths)
        self.backdrop = BackdropModel(widths, prompt_counts)
        self.provenance = ProvenanceModel(widths)

    def forward(self, regions: Regions, text: EncodedText) -> CueOutputs:
        """Score N captions, each against its row of `regions`."""
        unrelated = self.relevance(regions.pooled, text.captions)
        captions = unrelated.masked_fill(detect_boilerplate(self.boilerplate, text), ABSTENTION)
        (inconsistency, agreement), backdrop = self.consistency(regions), self.backdrop(regions)
        cosines = torch.einsum("nrw,nw->nr", regions.pooled[:, :2], text.captions)
        return CueOutputs(
            torch.column_stack([captions, inconsistency, backdrop, self.provenance(regions)]),
            torch.column_stack([cosines, agreement, (-backdrop).sigmoid()]),
            self.words(regions.pooled, text, unrelated),
        )
