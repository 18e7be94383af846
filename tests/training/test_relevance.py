"""The fit of "unrelated", on seeded embeddings whose structure is known."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from sgs.training.head.folds import assign_folds
from sgs.training.head.relevance import fit_relevance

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


def test_the_bank_finds_what_the_cosine_misses_on_unseen_pairs():
    head, bank, (own, other), _ = fit_relevance(*draw_pairs(400, 1), seed=0)
    pooled, captions = draw_pairs(400, 2)
    pairings = captions, captions.roll(1, 0)
    fitted = compute_auc(*(head(pooled, c)[:, 1] + bank(pooled[:, 2], c) for c in pairings))
    assert compute_auc(*(-(pooled[:, 2] * c).sum(1) for c in pairings)) < 0.7 < 0.9 < fitted
    assert compute_auc(own[:, 1], other[:, 1]) == pytest.approx(fitted, abs=0.03)


def test_out_of_fold_logits_are_at_chance_on_noise():
    own, other = fit_relevance(*draw_pairs(400, 1, signal=0), seed=0).logits
    assert compute_auc(own[:, 1], other[:, 1]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("count", [8, 9, 31])
def test_the_other_caption_is_another_row_of_the_same_fold(count):
    others, folds = fit_relevance(*draw_pairs(count, 1), seed=count).others, assign_folds([count])
    assert (others != torch.arange(count)).all()
    assert torch.equal(folds[others], folds)
