"""The first stage of a fit: `fg_bg` and the description classifier, from outlined photos."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor

from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.caption import CaptionFeatureExtractor, CaptionFeatures
from sgs.scoring.head.cues import RegionAnalyzer
from sgs.scoring.head.mask_head import MaskHead
from sgs.scoring.head.text import attach_words
from sgs.scoring.head.words import split_words
from sgs.training.head import picture
from sgs.training.head.captions import fit_caption_gate, fit_classifier, fit_extractor, has_pairing
from sgs.training.head.dataset import FittingData
from sgs.training.head.features import FeatureStore
from sgs.training.head.pairs import Pair, Pairing, build_pairs
from sgs.training.head.views import Views

CHUNK_SIZE = 2048
FLOOR_QUANTILE = 0.985
"""The fraction of uninformative captions on which the classifier stays at its floor."""
MIN_FLOOR = -1.0
"""Lower log-odds are no evidence against a caption."""


def fit_region_cues(store: FeatureStore, mask_head: MaskHead, data: FittingData) -> RegionAnalyzer:
    all_views = store.encode_views(mask_head, data.photos)
    is_whole = all_views.has_kind(*picture.AUTHENTIC, *picture.HARMLESS, *picture.MISPLACED)
    views, widths = all_views[is_whole & (all_views.area > 0)], store.backbone.dimensions.widths
    separators = picture.SeparatorFit(views, picture.collect_halves(all_views), widths, store.seed)
    separator = separators.fit_separator(torch.ones_like(views.kind, dtype=torch.bool))
    backdrop = picture.fit_backdrop(views, store.embed_texts)
    model = RegionAnalyzer(
        widths, len(separator.basis[0]), len(backdrop.surreal), len(backdrop.ordinary)
    )
    model.separator, model.backdrop = separator, backdrop
    # Later steps are fitted on out-of-fold outputs, which match those on unseen photos.
    separation = separators.separate_out_of_fold()
    model.consistency = picture.fit_consistency(views, separation)

    pairs = build_pairs(views, data.photos, data.sentences, store.seed)
    captions = store.embed_texts([pair.caption for pair in pairs])
    model.extractor = fit_extractor(store.backbone, store.embed_texts, views, pairs, captions)
    model.caption_gate = fit_caption_gate(store.embed_texts, data.photos)
    features = _extract_features(
        model.extractor, store.backbone, views, separation.embeddings, pairs, captions
    )
    model.classifier = fit_classifier(features, pairs, store.seed)
    is_authentic = views.has_kind(*picture.AUTHENTIC)[[pair.view for pair in pairs]]
    logits = model.classifier(features).captions
    uninformative = logits[is_authentic & has_pairing(pairs, Pairing.UNINFORMATIVE)]
    model.floors[:2] = uninformative.quantile(FLOOR_QUANTILE, dim=0).clamp(min=MIN_FLOOR)
    return model.eval().requires_grad_(False)


def _extract_features(
    extractor: CaptionFeatureExtractor,
    backbone: Backbone,
    views: Views,
    separated: Tensor,
    pairs: Sequence[Pair],
    captions: Tensor,
) -> CaptionFeatures:
    parts = []
    for chunk in batched(range(len(pairs)), CHUNK_SIZE):
        words = [split_words(pairs[i].caption) for i in chunk]
        text = attach_words(backbone, words, captions[list(chunk)])
        rows = torch.tensor([pairs[i].view for i in chunk])
        features, _ = extractor(text, views[rows].regions, separated[rows])
        parts.append(features._replace(rows=features.rows + chunk[0]))
    return CaptionFeatures(*(torch.cat(part) for part in zip(*parts, strict=True)))
