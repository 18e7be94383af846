"""The second stage of a fit: extend the first stage's model with news, and calibrate it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgs.base.files import hash_file
from sgs.fusion.calibration import Calibration
from sgs.scoring.head.caption import CENTRED_COSINES
from sgs.scoring.head.cues import CUES, RegionAnalyzer
from sgs.scoring.head.news import ABSTENTION, NewsCueModel, stack_cues
from sgs.scoring.head.text import attach_words
from sgs.scoring.head.weights import HeadWeights, compute_fingerprint
from sgs.scoring.head.words import split_words
from sgs.training.head.backdrops import build_composites, fit_backdrop_probe
from sgs.training.head.captions import fit_boilerplate
from sgs.training.head.dataset import FittingData
from sgs.training.head.features import FeatureStore
from sgs.training.head.relevance import fit_relevance

WEIGHTS_FILE, CALIBRATION_FILE = "scene-head.safetensors", "calibration.json"
CUE_WEIGHTS = {"fg_text": 1.0, "bg_text": 1.0, "fg_bg": 0.6, "backdrop": 0.8}
"""These leave about half of the false alarms to the captions, whose authentic tail is longest."""


@dataclass(frozen=True)
class FittedHead:
    """`flag_rates` are cross-validated, by the kind of row."""

    weights: HeadWeights
    calibration: Calibration
    flag_rates: dict[str, float]

    def save(self, directory: Path) -> None:
        self.weights.save(path := directory / WEIGHTS_FILE)
        replace(self.calibration, head=hash_file(path)).save(directory / CALIBRATION_FILE)


def fit_news_cues(
    store: FeatureStore, base: HeadWeights, data: FittingData, false_alarm_rate: float
) -> FittedHead:
    """Keep the mask head and the first stage's parts of `base`, and fit all others."""
    model = _copy_first_stage(base.cue_model)
    model.fingerprint = compute_fingerprint(store.backbone)
    images = [*data.news, *data.ordinary, *data.surreal]
    regions = store.encode_images(base.mask_head, images)
    counts = [len(data.news), len(data.ordinary), len(data.surreal)]
    news_rows, ordinary_rows, surreal_rows = torch.arange(sum(counts)).split(counts)
    composites = build_composites(store, base.mask_head, images, regions, len(data.news))
    model.backdrop_probe, backdrop = fit_backdrop_probe(
        model, regions, composites, counts, store.embed_texts
    )

    photos, texts = regions.select_rows(news_rows), [photo.captions[0] for photo in data.news]
    words, captions = [*map(split_words, texts)], store.embed_texts(texts)
    own = attach_words(store.backbone, words, captions)
    model.relevance, model.bank, logits, others = fit_relevance(photos.pooled, captions, store.seed)
    other = attach_words(store.backbone, [words[i] for i in others], captions[others])
    model.boilerplate = fit_boilerplate(store.embed_texts, captions)
    features, _ = model.extractor(other, photos, model.separator(photos).embeddings)
    word_fit = features.words[:, CENTRED_COSINES].amax(1)
    model.word_cosine_moments = torch.stack([word_fit.mean(), word_fit.std()])

    inconsistency = model.consistency(model.separator(regions))
    for parameter in model.background_bias.parameters():
        parameter.zero_()

    def build_cues(rows: Tensor, captions: Tensor | None = None) -> Tensor:
        captions = torch.full((len(rows), 2), ABSTENTION) if captions is None else captions
        picture = inconsistency[rows], backdrop[rows]
        return stack_cues(regions.select_rows(rows), captions, *picture)

    own_cues, other_cues = (
        model.compute_caption_cues(photos, text, model.analyze_regions(photos, text), unrelated)
        for text, unrelated in zip((own, other), logits, strict=True)
    )
    cues = {
        "news, own caption": build_cues(news_rows, own_cues),
        "ordinary pictures": build_cues(ordinary_rows),
        "news, another caption": build_cues(news_rows, other_cues),
        "surreal pictures": build_cues(surreal_rows),
    }
    # Ordinary generated pictures are the hardest authentic case for `backdrop`.
    reference = torch.cat([cues["news, own caption"], cues["ordinary pictures"]])
    calibration = Calibration.fit(_get_columns(reference), false_alarm_rate, CUE_WEIGHTS)
    threshold = calibration.compute_threshold(CUE_WEIGHTS, false_alarm_rate)
    rates = {
        name: float(
            np.mean(calibration.compute_scores(_get_columns(rows), CUE_WEIGHTS) > threshold)
        )
        for name, rows in cues.items()
        if len(rows)
    }
    return FittedHead(HeadWeights(base.model, base.mask_head, model), calibration, rates)


def _copy_first_stage(base: RegionAnalyzer) -> NewsCueModel:
    sizes = len(base.separator.basis[0]), len(base.backdrop.surreal), len(base.backdrop.ordinary)
    model = NewsCueModel(base.widths, *sizes)
    state = {name: v for name, v in base.state_dict().items() if not name.startswith("bank.")}
    model.load_state_dict(model.state_dict() | state)
    return model.eval().requires_grad_(False)


def _get_columns(cues: Tensor) -> dict[str, np.ndarray]:
    values = cues.masked_fill(cues == ABSTENTION, torch.nan).double().numpy().round(4)
    return dict(zip(CUES, values.T, strict=True))
