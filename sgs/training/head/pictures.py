"""Fit the cues that need no caption. Each function takes the views of the fitting folds."""

import torch
from torch import Tensor, nn

from sgs.scoring.backbones.base import Widths
from sgs.scoring.head.pictures import BackdropModel, ConsistencyModel, ProvenanceModel
from sgs.training.head.features import EncodedViews, Origin
from sgs.training.head.linear import build_linear, fit_canonical_cosine, fit_logistic
from sgs.training.head.views import ViewKind

PROBE_ALPHA = 0.1
UNEDITED_KINDS = (ViewKind.WHOLE, ViewKind.MIRRORED, ViewKind.CLOSE_UP)
CANONICAL_RIDGE = 3.0
AGREEMENT_SHARE = 0.35
"""The agreement's standard deviation in `fg_bg`, relative to the probe's."""
ORDINARY_WEIGHT = 4.0
"""The weight of an ordinary generated image: the hardest case for `generated`, and what keeps
`backdrop` from learning the style."""
TAIL_QUANTILES = (0.9, 0.99)


def _fit_probe(x: Tensor, labels: Tensor, weights: Tensor) -> nn.Linear:
    """Fit on the rows whose weight is above 0. With only one class, the probe is 0 everywhere."""
    rows = weights > 0
    if len(labels[rows].unique()) < 2:
        return build_linear(torch.zeros(1, x.shape[1]), torch.zeros(1))
    return fit_logistic(x[rows], labels[rows], PROBE_ALPHA, weights[rows])


def fit_consistency(views: EncodedViews, widths: Widths) -> ConsistencyModel:
    """A subject in its own scene is authentic even if pasted, so that a seam is weak evidence."""
    views = views.select_rows((views.regions.area > 0) & ~views.has_origin(Origin.SURREAL))
    model = ConsistencyModel(widths).requires_grad_(False)
    is_swap = views.has_kind(ViewKind.EMPTY_SCENE, ViewKind.ERASED_SCENE)
    weights = torch.where(views.has_origin(Origin.NEWS, Origin.GENERATED), 0.5, 1.0)
    model.probe = _fit_probe(model.stack_inputs(views.regions), is_swap, weights)
    authentic = views.select_rows(views.has_kind(*UNEDITED_KINDS)).regions
    subjects, scenes = model.get_sides(authentic)
    model.canonical = fit_canonical_cosine(subjects, scenes, CANONICAL_RIDGE)
    log_odds, agreement = model(authentic)
    model.agreement_weight.fill_(AGREEMENT_SHARE * log_odds.std() / agreement.std().clamp(min=1e-3))
    return model


def fit_backdrop(
    views: EncodedViews, widths: Widths, uninhabitable: Tensor, ordinary: Tensor
) -> BackdropModel:
    """`uninhabitable` and `ordinary` (K, E) are the embedded prompts."""
    model = BackdropModel(widths, (len(uninhabitable), len(ordinary))).requires_grad_(False)
    is_labelled = views.has_origin(Origin.ORDINARY, Origin.SURREAL)
    weights = torch.where(is_labelled, 1.0, 0.25 * views.has_kind(ViewKind.WHOLE))
    weights[views.has_origin(Origin.ORDINARY)] = ORDINARY_WEIGHT / 2
    model.probe = _fit_probe(
        model.stack_inputs(views.regions), views.has_origin(Origin.SURREAL), weights
    )

    is_photo = views.has_origin(Origin.NEWS, Origin.OUTLINED) & views.has_kind(ViewKind.WHOLE)
    photos = views.select_rows(is_photo).regions
    model.uninhabitable, model.ordinary = uninhabitable, ordinary
    model.mean = model.isolate_background(photos).mean(0)
    # The prompts' log-odds are scaled so that their tail on authentic photos is the probe's.
    (low, high), (prompt_low, prompt_high) = (
        values.quantile(torch.tensor(TAIL_QUANTILES))
        for values in (
            model.probe(model.stack_inputs(photos)),
            model.compare_prompts(photos)[photos.area > 0],
        )
    )
    scale = (high - low).clamp(min=1) / (prompt_high - prompt_low).clamp(min=1e-3)
    model.prompt_scaling = build_linear(scale.view(1, 1), high - scale * prompt_high)
    return model


def fit_provenance(views: EncodedViews, widths: Widths) -> ProvenanceModel:
    model = ProvenanceModel(widths).requires_grad_(False)
    is_generated = views.has_origin(Origin.ORDINARY, Origin.SURREAL, Origin.GENERATED)
    weights = torch.where(views.has_origin(Origin.ORDINARY), ORDINARY_WEIGHT, 1.0)
    weights *= views.has_kind(*UNEDITED_KINDS)
    model.probe = _fit_probe(model.stack_inputs(views.regions), is_generated, weights)
    return model
