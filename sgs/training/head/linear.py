"""Linear models, and their cross-validation."""

from collections.abc import Callable

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from sgs.scoring.head.canonical import CanonicalCosine
from sgs.training.head.views import FOLD_COUNT


def build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a frozen layer with weight (K, D) and bias (K,)."""
    layer = nn.Linear(weight.shape[1], weight.shape[0]).requires_grad_(False)
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)
    return layer


def _compute_covariance(x: Tensor, strength: float) -> Tensor:
    """Return the covariance of centred rows, plus `strength` times the mean variance."""
    covariance = x.T @ x / len(x)
    ridge = strength * covariance.diagonal().mean().clamp(min=1e-12)
    return covariance + ridge * torch.eye(len(covariance))


def fit_ridge(x: Tensor, y: Tensor, strength: float) -> nn.Linear:
    """Return the ridge regression of y (N, K) on x (N, D)."""
    centred = x - x.mean(0)
    factor = torch.linalg.cholesky(_compute_covariance(centred, strength))
    weight = torch.cholesky_solve(centred.T @ (y - y.mean(0)) / len(x), factor).T
    return build_linear(weight, y.mean(0) - weight @ x.mean(0))


def fit_logistic(x: Tensor, labels: Tensor, alpha: float, sample_weights: Tensor) -> nn.Linear:
    """Return the logistic regression of labels (N,) on x (N, D), with the L2 penalty `alpha`."""
    model = LogisticRegression(max_iter=500)
    # scikit-learn 1.10 replaced `C` with its reciprocal, `alpha`.
    model.set_params(**{"alpha": alpha} if "alpha" in model.get_params() else {"C": 1 / alpha})
    mean = x.mean(0)
    model.fit((x - mean).numpy(), labels.numpy(), sample_weights.numpy())
    weight = torch.from_numpy(model.coef_).float()
    return build_linear(weight, torch.from_numpy(model.intercept_) - weight @ mean)


def fit_canonical_cosine(first: Tensor, second: Tensor, strength: float) -> CanonicalCosine:
    """Fit ridge CCA on true pairs (N, D). Each direction is scaled by its correlation."""
    module = CanonicalCosine(first.shape[1])
    means = first.mean(0), second.mean(0)
    sides = first - means[0], second - means[1]
    factors = [torch.linalg.cholesky(_compute_covariance(x, strength)) for x in sides]
    whitening = [torch.linalg.inv(factor) for factor in factors]
    cross = whitening[0] @ (sides[0].T @ sides[1] / len(first)) @ whitening[1].T
    left, correlations, right = torch.linalg.svd(cross)
    width = module.first.out_features
    weights = [
        correlations[:width, None] * directions[:width] @ matrix
        for directions, matrix in zip((left.T, right), whitening, strict=True)
    ]
    module.first, module.second = (
        build_linear(weight, -weight @ mean) for weight, mean in zip(weights, means, strict=True)
    )
    return module


def predict_out_of_fold(folds: Tensor, predict_fold: Callable[[Tensor], Tensor]) -> Tensor:
    """Concatenate `predict_fold(is_held_out)` over the folds (N,), in the order of the rows."""
    parts = [predict_fold(folds == fold) for fold in range(FOLD_COUNT)]
    return torch.cat(parts)[folds.argsort(stable=True).argsort()]
