"""Linear models, for both stages of a fit."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn


def regularize_covariance(covariance: Tensor, strength: float) -> Tensor:
    """Add `strength` times the mean variance to a covariance's diagonal."""
    ridge = strength * covariance.diagonal().mean().clamp(min=1e-12)
    return covariance + ridge * torch.eye(len(covariance))


def fit_ridge(x: Tensor, y: Tensor, strength: float) -> Tensor:
    """Return the map (D, K) from centred rows x (N, D) to y (N, K)."""
    factor = torch.linalg.cholesky(regularize_covariance(x.T @ x, strength))
    return torch.cholesky_solve(x.T @ y, factor)


def fit_centred_ridge(x: Tensor, y: Tensor, strength: float) -> nn.Linear:
    """Return a layer that predicts the deviation of y (N,) from its mean, given x (N, D)."""
    weight = fit_ridge(x - x.mean(0), (y - y.mean())[:, None], strength).T
    return build_linear(weight, -weight @ x.mean(0))


def fit_logistic(
    x: Tensor,
    labels: Tensor,
    alpha: float,
    *,
    is_balanced: bool = False,
    sample_weights: Tensor | None = None,
) -> nn.Linear:
    """Return the logistic regression of labels (N,) on x (N, D), with the L2 penalty `alpha`."""
    model = LogisticRegression(max_iter=500, class_weight="balanced" if is_balanced else None)
    # scikit-learn 1.10 replaced `C` with its reciprocal, `alpha`.
    model.set_params(**{"alpha": alpha} if "alpha" in model.get_params() else {"C": 1 / alpha})
    model.fit(x.numpy(), labels.numpy(), None if sample_weights is None else sample_weights.numpy())
    return build_linear(torch.from_numpy(model.coef_), torch.from_numpy(model.intercept_))


def build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a frozen layer with weight (K, D) and bias (K,)."""
    layer = nn.Linear(weight.shape[1], weight.shape[0]).requires_grad_(False)
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)
    return layer
