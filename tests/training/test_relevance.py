"""The fit of "unrelated", on seeded embeddings whose structure is known."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from sgs.training.head.captions import _draw_pairings, fit_relevance

WIDTH = 32


def draw_pairs(count, seed, signal=1.0):
    """Each topic's captions lie near another direction than its images, so cosines miss them."""
    image_topics, caption_topics = torch.randn(
        2, 12, WIDTH, generator=torch.Generator().manual_seed(0)
    )
    generator = torch.Generator().manual_seed(seed)
    topics = torch.randint(12, (count,), generator=generator)
    images, captions = (
        F.normalize(signal * means[topics] + 0.5 * torch.randn(count, WIDTH, generator=generator))
        for means in (image_topics, caption_topics)
    )
    return images[:, None].expand(-1, 3, -1), captions


def compute_auc(own, other):
    return roc_auc_score([0] * len(own) + [1] * len(other), torch.cat([own, other]))


def fit_pairs(pooled, captions):
    folds = torch.arange(len(pooled)) % 4
    return fit_relevance(pooled, captions, torch.ones(len(pooled), dtype=bool), folds, seed=0)


def test_the_fitted_terms_find_what_the_cosine_misses_on_unseen_pairs():
    model, log_odds = fit_pairs(*draw_pairs(400, 1))
    pooled, captions = draw_pairs(400, 2)
    pairings = captions, captions.roll(1, 0)
    fitted = compute_auc(*(model(pooled, c)[:, 1] for c in pairings))
    assert compute_auc(*(-(pooled[:, 2] * c).sum(1) for c in pairings)) < 0.7 < 0.9 < fitted
    assert compute_auc(*log_odds[..., 1].T) == pytest.approx(fitted, abs=0.03)


def test_out_of_fold_log_odds_are_at_chance_on_noise():
    log_odds = fit_pairs(*draw_pairs(400, 1, signal=0)).log_odds
    assert compute_auc(*log_odds[..., 1].T) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("count", [8, 9, 31])
def test_a_false_caption_is_another_row_of_the_same_group(count):
    groups = torch.arange(count) % 4
    own, *others = _draw_pairings(groups, seed=count)
    assert own.tolist() == list(range(count))
    assert all((rows != own).all() and torch.equal(groups[rows], groups) for rows in others)
