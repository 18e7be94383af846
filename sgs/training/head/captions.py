"""Fit the caption cues, the word scores and the boilerplate test, on true pairs."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.bank import ReferenceBank
from sgs.scoring.head.captions import RelevanceModel, WordModel
from sgs.scoring.head.cleaning import clean_caption
from sgs.scoring.head.text import EncodedText, attach_words
from sgs.training.head import prompts
from sgs.training.head.batches import iterate_batches
from sgs.training.head.linear import (
    build_linear,
    fit_canonical_cosine,
    fit_logistic,
    fit_ridge,
    predict_out_of_fold,
)

RIDGE_STRENGTH = 3.0
FALSE_CAPTION_COUNT = 8
TRUE_CAPTION_WEIGHT = 4.0
"""The true pairs' weight relative to the false pairs': it is their tail that sets the threshold."""
DESCRIPTION_WEIGHT = 0.3
"""The weight of an outlined photo's descriptive caption, relative to a headline's."""
MAX_CLUSTER_COUNT = 2048
MIN_MEAN_CLUSTER_SIZE = 2
VOCABULARY_SIZE = 2500
MAX_PROMPT_WEIGHT = 8.0
"""The weight of a boilerplate or short caption, where news captions far outnumber those."""


class FittedRelevance(NamedTuple):
    """log_odds: out of fold (N, 2, 2), with each image's own caption and with another caption."""

    model: RelevanceModel
    log_odds: Tensor


def embed_texts(backbone: Backbone, texts: Sequence[str]) -> Tensor:
    """Return unit embeddings (N, E) on the CPU."""
    batches = iterate_batches(texts, "Texts", backbone.runtime.batch_size)
    return torch.cat([backbone.embed_texts(batch).cpu() for batch in batches])


def encode_captions(backbone: Backbone, captions: Sequence[str]) -> EncodedText:
    cleaned = list(map(clean_caption, captions))
    embeddings = embed_texts(backbone, [caption.text for caption in cleaned])
    return attach_words(backbone, [caption.words for caption in cleaned], embeddings)


def fit_relevance(
    pooled: Tensor, captions: Tensor, is_news: Tensor, folds: Tensor, seed: int
) -> FittedRelevance:
    """Fit on true pairs (N, 3, E) and (N, E), against the same images with other captions.

    The terms are fitted on the rows with `is_news` (N,), and their combination on all rows. A false
    caption comes from the image's own fold, and has the same value of `is_news`.
    """
    pairings = _draw_pairings(2 * folds + is_news, seed)

    def predict_terms(is_held_out: Tensor) -> Tensor:
        rows = is_news & ~is_held_out
        model = _fit_terms(pooled[rows, 2], captions[rows], seed)
        paired = captions[pairings[:, is_held_out]]
        return torch.stack([model.compute_terms(pooled[is_held_out], x) for x in paired], dim=1)

    terms = predict_out_of_fold(folds, predict_terms)  # (N, pairings, regions, terms)
    is_false = (torch.arange(len(pairings)) > 0)[:, None].expand(terms.shape[:3]).flatten()
    x, weights = (
        terms.flatten(0, 2),
        torch.where(is_false, 1.0, TRUE_CAPTION_WEIGHT * FALSE_CAPTION_COUNT),
    )
    weights *= torch.where(is_news, 1.0, DESCRIPTION_WEIGHT).repeat_interleave(2 * len(pairings))
    scales = x.std(0).clamp(min=1e-4)
    combination = fit_logistic(x / scales, is_false, 1, weights)
    model = _fit_terms(pooled[is_news, 2], captions[is_news], seed)
    # The offset makes the prior odds even.
    bias = combination.bias + math.log(TRUE_CAPTION_WEIGHT)
    model.combination = build_linear(combination.weight / scales, bias)
    return FittedRelevance(model, model.combination(terms[:, :2])[..., 0])


def _draw_pairings(groups: Tensor, seed: int) -> Tensor:
    """Return caption indices (1 + FALSE_CAPTION_COUNT, N): the own, then others of the group."""
    generator = torch.Generator().manual_seed(seed)
    pairings = torch.arange(len(groups)).repeat(1 + FALSE_CAPTION_COUNT, 1)
    for group in groups.unique():
        rows = (groups == group).nonzero()[:, 0]
        shifts = torch.randint(
            1, max(len(rows), 2), (FALSE_CAPTION_COUNT, len(rows)), generator=generator
        )
        pairings[1:, rows] = rows[(torch.arange(len(rows)) + shifts) % len(rows)]
    return pairings


def _fit_terms(images: Tensor, captions: Tensor, seed: int) -> RelevanceModel:
    model = RelevanceModel(images.shape[1], 1).requires_grad_(False)
    model.canonical = fit_canonical_cosine(images, captions, RIDGE_STRENGTH)
    cosines = (images * captions).sum(1, keepdim=True)
    model.image_expectation = fit_ridge(images, cosines, RIDGE_STRENGTH)
    model.caption_expectation = fit_ridge(captions, cosines, RIDGE_STRENGTH)
    model.bank = _fit_bank(images, captions, seed)
    return model


def _fit_bank(images: Tensor, captions: Tensor, seed: int) -> ReferenceBank:
    pairs = torch.cat([images, captions], dim=1).unique(dim=0)
    cluster_count = min(MAX_CLUSTER_COUNT, max(len(pairs) // MIN_MEAN_CLUSTER_SIZE, 1))
    clustering = KMeans(cluster_count, init="random", n_init=1, max_iter=3, random_state=seed)
    # Its own centres depend on the order in which threads finish; its labels hardly do.
    labels = torch.from_numpy(clustering.fit_predict(pairs.numpy())).unique(return_inverse=True)[1]
    sums = pairs.new_zeros(int(labels.max()) + 1, pairs.shape[1]).index_add(0, labels, pairs)
    bank = ReferenceBank(len(sums), images.shape[1])
    bank.images, bank.captions = map(F.normalize, sums.chunk(2, dim=1))
    return bank


def fit_word_model(
    backbone: Backbone, pooled: Tensor, captions: Sequence[str], text: EncodedText
) -> WordModel:
    """Fit on `captions` and their encoded `text`, whose images are `pooled` (N, 3, E)."""
    model = WordModel(backbone.dimensions.widths).requires_grad_(False)
    counts = Counter(re.findall("[a-z]+", " ".join([*captions, *prompts.SETTINGS]).lower()))
    words = sorted(word for word, _ in counts.most_common(VOCABULARY_SIZE))
    tokens = backbone.embed_words(words).cpu()
    model.projection = fit_ridge(tokens, embed_texts(backbone, words), strength=0.05)
    model.region_means = pooled[:, :2].mean(0)
    _, matches = model.compute_matches(pooled.roll(len(pooled) // 3, dims=0), text)
    model.match_moments = torch.stack([matches.mean(), matches.std().clamp(min=1e-4)])
    return model


def fit_boilerplate(backbone: Backbone, captions: Tensor) -> nn.Linear:
    """Separate boilerplate from real captions (N, E) and from short informative captions."""
    boilerplate, informative = (
        [text for caption in texts if (text := clean_caption(caption).text)]
        for texts in (prompts.list_boilerplate(), prompts.list_short_captions())
    )
    x = torch.cat([embed_texts(backbone, [*boilerplate, *informative]), captions])
    rows, prompt_count = torch.arange(len(x)), len(x) - len(captions)
    prompt_weight = min(max(len(captions) / prompt_count, 1.0), MAX_PROMPT_WEIGHT)
    weights = torch.where(rows < prompt_count, prompt_weight, 1.0)
    return fit_logistic(x, rows < len(boilerplate), 0.1, weights)
