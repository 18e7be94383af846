"""Stand-ins for DGM4's two caption manipulations."""

import string
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sgs.data.edits.words import SUBJECTS, Edit, replace_caption

PEOPLE = {"person", "people"}.union(*SUBJECTS)
POSITIVE_WORDS = (
    "happy smiling laughing cheerful joyful proud delighted excited friendly beautiful pretty cute "
    "nice lovely calm peaceful triumphant brave gentle clean"
)
NEGATIVE_WORDS = (
    "sad crying angry furious miserable ashamed terrified bored hostile ugly filthy cruel "
    "nasty anxious violent defeated exhausted grieving disgusted dirty"
)
SENTIMENTS = (POSITIVE_WORDS.split(), NEGATIVE_WORDS.split())


class CaptionSwapper:
    """Finds another photo's caption about the same kind of person, as DGM4 keeps the name."""

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        """`captions` holds each photo's."""
        self._by_subject: dict[str | None, list[tuple[int, str]]] = defaultdict(list)
        for photo, texts in enumerate(captions):
            for text in texts:
                for subject in {None, _find_subject(text)}:
                    self._by_subject[subject].append((photo, text))

    def __call__(self, photo: int, caption: str, rng: np.random.Generator) -> Edit:
        subject = _find_subject(caption)
        if all(owner == photo for owner, _ in self._by_subject[subject]):
            subject = None
        candidates = self._by_subject[subject]
        owner = photo
        while owner == photo:
            owner, text = candidates[rng.integers(len(candidates))]
        if subject is None:
            return replace_caption(text)
        return Edit(
            text, [i for i, word in enumerate(_normalize_words(text)) if word != subject] or [0]
        )


def change_sentiment(caption: str, rng: np.random.Generator) -> Edit:
    """Reverse a sentiment word, or else insert one before the subject."""
    words, bare = caption.split(), _normalize_words(caption)
    for mood, opposite in (SENTIMENTS, SENTIMENTS[::-1]):
        if found := [i for i, word in enumerate(bare) if word in mood]:
            position = found[0]
            words[position] = words[position].lower().replace(bare[position], rng.choice(opposite))
            break
    else:
        subject = _find_subject(caption)
        position = bare.index(subject) if subject else int(bare[0] in ("a", "an", "the", "two"))
        words.insert(position, str(rng.choice(SENTIMENTS[rng.integers(2)])))
    if position and bare[position - 1] in ("a", "an"):
        words[position - 1] = words[position - 1][0] + "n" * (words[position][0] in "aeiou")
    return Edit(" ".join(words), [position])


def _normalize_words(caption: str) -> list[str]:
    return [word.strip(string.punctuation).lower() for word in caption.split()]


def _find_subject(caption: str) -> str | None:
    return next((word for word in _normalize_words(caption) if word in PEOPLE), None)
