"""Pair views with true, false and uninformative captions."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import cycle
from typing import NamedTuple

import numpy as np

from sgs.data.coco import AnnotatedImage
from sgs.data.edits.words import (
    LOCATION_WORD_GROUPS,
    SUBJECT_WORD_GROUPS,
    replace_caption,
    replace_word,
)
from sgs.training.head import prompts
from sgs.training.head.views import MOVED_KINDS, Kind, Views


class Pairing(IntEnum):
    TRUE = 0
    UNINFORMATIVE = 1
    SUBJECTS_CAPTION = 2  # on a swap, so the background is what conflicts
    SCENES_CAPTION = 3  # on a swap, so the subject is
    PLACE_REPLACED = 4
    SUBJECT_REPLACED = 5
    ALL_REPLACED = 6


class Pair(NamedTuple):
    view: int
    pairing: Pairing
    caption: str
    false_words: Sequence[int] = ()


def list_uninformative(sentences: Sequence[str]) -> list[str]:
    """Return captions that no photo can contradict; `sentences` adds the user's."""
    statements = [
        f"{name} {statement}"
        for i, name in enumerate(prompts.NAMES)
        for statement in prompts.STATEMENTS[i % 3 :: 3]
    ]
    return [*prompts.BOILERPLATE, *statements, *sentences]


def list_descriptions() -> list[str]:
    """Return visual captions about more kinds of people and places than COCO has."""
    return [f"{subject} in {place}" for subject, places in prompts.ROLES for place in places]


def list_located_statements() -> list[str]:
    """Return sentences like the uninformative ones, but which say where the subject is."""
    names, actions = cycle(prompts.NAMES), cycle(prompts.ACTIONS)
    places = sorted({place for _, places in prompts.ROLES for place in places})
    return [f"{next(names)} {next(actions).format(place)}" for place in places * 2]


def build_pairs(
    views: Views, photos: Sequence[AnnotatedImage], sentences: Sequence[str], seed: int
) -> list[Pair]:
    rng = np.random.default_rng(seed)
    uninformative = list_uninformative(sentences)
    unrelated = [photo.captions[0] for photo in photos if photo.captions] + list_descriptions()
    pairs = []
    labels = zip(views.kind.tolist(), views.subject.tolist(), views.scene.tolist(), strict=True)
    for view, (kind, subject, scene) in enumerate(labels):
        own, scenes = photos[subject].captions, photos[scene].captions
        pairs.append(
            Pair(view, Pairing.UNINFORMATIVE, uninformative[rng.integers(len(uninformative))])
        )
        if own and kind not in MOVED_KINDS:
            pairing = Pairing.SUBJECTS_CAPTION if kind == Kind.SWAP else Pairing.TRUE
            pairs.append(Pair(view, pairing, own[0]))
        if kind == Kind.SWAP and scenes:
            pairs.append(Pair(view, Pairing.SCENES_CAPTION, scenes[0]))
        if kind not in (Kind.ORIGINAL, Kind.DEGRADED) or not own:
            continue
        # Seeded by the photo, so that its views share their edits, and the text is encoded once.
        pairs += _build_edits(view, own, np.random.default_rng([seed, subject]))
        if (other := unrelated[rng.integers(len(unrelated))]) not in own:
            pairs.append(Pair(view, Pairing.ALL_REPLACED, *replace_caption(other)))
    return pairs


def _build_edits(view: int, captions: Sequence[str], rng: np.random.Generator) -> list[Pair]:
    pairs = []
    if rng.random() < 0.25:
        opening = " ".join(captions[-1].split()[: rng.integers(2, 6)])
        pairs.append(Pair(view, Pairing.TRUE, opening))
    for pairing, groups in (
        (Pairing.PLACE_REPLACED, LOCATION_WORD_GROUPS),
        (Pairing.SUBJECT_REPLACED, SUBJECT_WORD_GROUPS),
    ):
        edits = (replace_word(caption, groups, rng) for caption in captions)
        if (edit := next(filter(None, edits), None)) and rng.random() < 0.6:
            pairs.append(Pair(view, pairing, *edit))
    return pairs
