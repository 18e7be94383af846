"""Fit the cue model on encoded views, and calibrate it by cross-validation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sgs.fusion.calibration import Calibration
from sgs.scoring.backbones.base import Backbone, Widths
from sgs.scoring.head.captions import detect_boilerplate
from sgs.scoring.head.cleaning import clean_caption
from sgs.scoring.head.cues import CueModel
from sgs.scoring.head.format5 import Format5
from sgs.training.head import captions, pictures, prompts
from sgs.training.head.features import EncodedViews, Origin
from sgs.training.head.linear import predict_out_of_fold
from sgs.training.head.views import ViewKind

CUE_WEIGHTS = {"fg_text": 1.0, "bg_text": 1.0, "fg_bg": 0.7, "backdrop": 0.5, "generated": 0.2}
"""The caption cues get the largest part of the false alarms, as their authentic tail is longest.

A higher weight for `generated` exceeds the false-alarm rate on polished press and landscape photos.
"""


@dataclass(frozen=True)
class FittedCues:
    """`flag_rates` are cross-validated, by the kind of row."""

    model: CueModel
    calibration: Calibration
    flag_rates: dict[str, float]


def fit_cues(
    backbone: Backbone, views: EncodedViews, false_alarm_rate: float, seed: int
) -> FittedCues:
    widths = backbone.dimensions.widths._replace(patch=views.regions.means.shape[-1])
    model = CueModel(widths, 1, (1, 1)).requires_grad_(False)
    cues = torch.full((len(views.views), len(Format5.cue_names)), torch.nan)
    cues[:, 2:] = _fit_picture_cues(model, backbone, views, widths)
    is_whole = views.has_kind(ViewKind.WHOLE)
    is_photo = is_whole & views.has_origin(Origin.NEWS, Origin.OUTLINED)
    texts = ["".join(view.source.photo.captions[:1]) for view in views.views]
    is_pair = is_photo & torch.tensor([bool(clean_caption(text).words) for text in texts])
    recaptioned = cues.clone()
    cues[is_pair, :2], recaptioned[is_pair, :2] = _fit_caption_cues(
        model, backbone, views.select_rows(is_pair), seed
    ).unbind(1)
    for values in (cues, recaptioned):  # `fg_text` and `fg_bg` abstain without a subject.
        values[views.regions.area == 0, 0:3:2] = torch.nan

    weights = CUE_WEIGHTS | ({} if model.provenance.probe.weight.any() else {"generated": 0.0})
    calibration = Calibration.fit(_get_columns(cues[is_photo]), false_alarm_rate, weights)
    is_news = is_whole & views.has_origin(Origin.NEWS)
    is_swap = views.has_kind(ViewKind.EMPTY_SCENE, ViewKind.ERASED_SCENE)
    reported = {
        "news, own caption": cues[is_news],
        "news, another caption": recaptioned[is_news],
        "scene swaps, no caption": cues[is_swap & views.has_origin(Origin.OUTLINED)],
        "surreal images": cues[is_whole & views.has_origin(Origin.SURREAL)],
        "other generated images": cues[
            is_whole & views.has_origin(Origin.ORDINARY, Origin.GENERATED)
        ],
    }
    threshold = calibration.compute_threshold(weights, false_alarm_rate)
    flag_rates = {
        name: float(np.mean(calibration.compute_scores(_get_columns(rows), weights) > threshold))
        for name, rows in reported.items()
        if len(rows)
    }
    return FittedCues(model, calibration, flag_rates)


def _fit_picture_cues(
    model: CueModel, backbone: Backbone, views: EncodedViews, widths: Widths
) -> Tensor:
    """Fit the picture parts of `model`, and return their out-of-fold cues (N, 3)."""
    places = [
        captions.embed_texts(backbone, [f"a photo of {name}" for name in names])
        for names in (prompts.UNINHABITABLE_PLACES, prompts.ORDINARY_PLACES)
    ]

    def fit_parts(fitting: EncodedViews) -> None:
        model.consistency = pictures.fit_consistency(fitting, widths)
        model.backdrop = pictures.fit_backdrop(fitting, widths, *places)
        model.provenance = pictures.fit_provenance(fitting, widths)

    def predict_fold(is_held_out: Tensor) -> Tensor:
        fit_parts(views.select_rows(~is_held_out))
        regions = views.select_rows(is_held_out).regions
        cues = model.consistency(regions)[0], model.backdrop(regions), model.provenance(regions)
        return torch.stack(cues, dim=1)

    cues = predict_out_of_fold(views.folds, predict_fold)
    fit_parts(views)
    return cues


def _fit_caption_cues(
    model: CueModel, backbone: Backbone, pairs: EncodedViews, seed: int
) -> Tensor:
    """Fit the caption parts of `model`, and return `FittedRelevance.log_odds`."""
    texts = [view.source.photo.captions[0] for view in pairs.views]
    text, pooled = captions.encode_captions(backbone, texts), pairs.regions.pooled
    is_news = pairs.has_origin(Origin.NEWS)
    model.relevance, log_odds = captions.fit_relevance(
        pooled, text.captions, is_news, pairs.folds, seed
    )
    model.words = captions.fit_word_model(backbone, pooled, texts, text)
    model.boilerplate = captions.fit_boilerplate(backbone, text.captions)
    log_odds[:, 0].masked_fill_(detect_boilerplate(model.boilerplate, text), torch.nan)
    return log_odds


def _get_columns(cues: Tensor) -> dict[str, np.ndarray]:
    return dict(zip(Format5.cue_names, cues.double().numpy().round(3).T, strict=True))
