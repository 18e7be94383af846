"""Fit the description classifier, its features, and the tests for captions that say nothing."""

import re
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.data.coco import AnnotatedImage
from sgs.data.edits.words import LOCATION_WORD_GROUPS, SUBJECT_WORD_GROUPS
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.caption import CaptionClassifier, CaptionFeatureExtractor, CaptionFeatures
from sgs.scoring.head.words import split_words
from sgs.training.head import prompts
from sgs.training.head.linear import fit_logistic, fit_ridge
from sgs.training.head.pairs import (
    Pair,
    Pairing,
    list_descriptions,
    list_located_statements,
    list_uninformative,
)
from sgs.training.head.picture import AUTHENTIC, Embed
from sgs.training.head.views import Views

VOCABULARY_SIZE = 2500
DESCRIPTION_COUNT = 500
STEP_COUNT = 1500
BATCH_SIZE = 512
BOILERPLATE_ALPHA = 0.1
MAX_PROMPT_WEIGHT = 8.0
"""The weight of a boilerplate or short caption, where news captions far outnumber those."""

_SUBJECT_CONFLICTS = (Pairing.SCENES_CAPTION, Pairing.SUBJECT_REPLACED, Pairing.ALL_REPLACED)
_PLACE_CONFLICTS = (Pairing.SUBJECTS_CAPTION, Pairing.PLACE_REPLACED, Pairing.ALL_REPLACED)
_EDITED = (Pairing.PLACE_REPLACED, Pairing.SUBJECT_REPLACED, Pairing.ALL_REPLACED)


def has_pairing(pairs: Sequence[Pair], *pairings: Pairing) -> Tensor:
    return torch.tensor([pair.pairing in pairings for pair in pairs])


def fit_extractor(
    backbone: Backbone, embed: Embed, views: Views, pairs: Sequence[Pair], captions: Tensor
) -> CaptionFeatureExtractor:
    """`captions` (pairs, W) embeds each pair's caption."""
    extractor = CaptionFeatureExtractor(backbone.dimensions.widths).requires_grad_(False)
    extractor.region_means = views.pooled[views.has_kind(*AUTHENTIC)].mean(0)

    uninformative, visual = has_pairing(pairs, Pairing.UNINFORMATIVE), has_pairing(pairs, *_EDITED)
    rows = uninformative | visual
    extractor.visualness = fit_logistic(captions[rows], visual[rows], alpha=1 / 3, is_balanced=True)

    # Encoding each word would cost ten passes a caption. Its tokens predict the result well enough.
    kinds = [
        {word for group in groups for word in group}
        for groups in (SUBJECT_WORD_GROUPS, LOCATION_WORD_GROUPS)
    ]
    texts = [*{pair.caption: 0 for pair in pairs}, *list_descriptions(), *prompts.ORDINARY_PLACES]
    counts = Counter(re.findall("[a-z]+", " ".join(texts).lower()))
    words = sorted({word for word, _ in counts.most_common(VOCABULARY_SIZE)}.union(*kinds))
    x = backbone.embed_words(words).cpu()
    labels = torch.tensor([[word in kind for kind in kinds] for word in words])
    y = torch.cat([embed(words), 2.0 * labels], dim=1)
    weight = fit_ridge(x - x.mean(0), y, 0.05)
    extractor.word_projection.weight.copy_(weight.T)
    extractor.word_projection.bias.copy_(y.mean(0) - x.mean(0) @ weight)
    return extractor


def fit_caption_gate(embed: Embed, photos: Sequence[AnnotatedImage]) -> nn.Linear:
    """Tell captions that describe a subject or a place, in any style, from those that do not."""
    statements = sorted(set(list_uninformative([])))
    captions = [photo.captions[0] for photo in photos if photo.captions][:DESCRIPTION_COUNT]
    texts = [*statements, *list_located_statements(), *list_descriptions(), *captions]
    describes = torch.arange(len(texts)) >= len(statements)
    return fit_logistic(embed(texts), describes, alpha=0.1, is_balanced=True)


def fit_boilerplate(embed: Embed, captions: Tensor) -> nn.Linear:
    """Separate boilerplate from real captions (N, E) and from short informative ones."""
    boilerplate = embed(prompts.list_boilerplate())
    x = torch.cat([boilerplate, embed(prompts.list_short_captions()), captions])
    rows, prompt_count = torch.arange(len(x)), len(x) - len(captions)
    prompt_weight = min(max(len(captions) / prompt_count, 1.0), MAX_PROMPT_WEIGHT)
    weights = torch.where(rows < prompt_count, prompt_weight, 1.0)
    return fit_logistic(x, rows < len(boilerplate), BOILERPLATE_ALPHA, sample_weights=weights)


def fit_classifier(
    features: CaptionFeatures, pairs: Sequence[Pair], seed: int
) -> CaptionClassifier:
    torch.manual_seed(seed)
    conflicts = torch.stack(
        [has_pairing(pairs, *_SUBJECT_CONFLICTS), has_pairing(pairs, *_PLACE_CONFLICTS)], 1
    )
    edited, replaced = has_pairing(pairs, *_EDITED), has_pairing(pairs, Pairing.ALL_REPLACED)
    is_swap = has_pairing(pairs, Pairing.SUBJECTS_CAPTION, Pairing.SCENES_CAPTION)
    style_free = is_swap | has_pairing(pairs, Pairing.TRUE)
    false_words = torch.tensor(
        [i in pair.false_words for pair in pairs for i in range(len(split_words(pair.caption)))]
    )
    word_targets = (false_words[:, None] & conflicts[features.rows]).float()

    classifier = CaptionClassifier()
    optimizer = torch.optim.AdamW(classifier.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        in_batch = torch.rand(len(pairs)) < BATCH_SIZE / len(pairs)
        words = in_batch[features.rows]
        rows = (in_batch.cumsum(0) - 1)[features.rows[words]]
        captions = features.captions[in_batch]
        # A match with one region and not the other is evidence in any style of writing, so those
        # captions often lose the last feature, their visualness.
        restyled = style_free[in_batch] & (torch.rand(len(captions)) < 0.3)
        captions[:, -1] = torch.where(restyled, torch.rand(len(captions)) ** 2, captions[:, -1])
        logits = classifier(CaptionFeatures(captions, features.words[words], rows))

        # Words are marked only on flagged rows, so they are fitted given that the caption is false.
        single = (edited & ~replaced)[in_batch][rows]
        loss = (
            _compute_loss(logits.captions, conflicts[in_batch])
            + 0.3 * _compute_loss(logits.replaced[edited[in_batch]], replaced[in_batch & edited])
            + 2 * _compute_loss(logits.words[single], word_targets[words][single])
        )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    return classifier.eval().requires_grad_(False)


def _compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    total = F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum")
    return total / max(targets.numel(), 1)
