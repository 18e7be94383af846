"""Approximate DGM4's two caption manipulations, `text_swap` and `text_attribute`."""

import string
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sgs.data.edits.words import SUBJECT_WORD_GROUPS, CaptionEdit, replace_caption

PERSON_WORDS = {"person", "people"}.union(*SUBJECT_WORD_GROUPS)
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
        """Index `captions`, which has one sequence of captions for each photo, by subject."""
        self._by_subject: dict[str | None, list[tuple[int, str]]] = defaultdict(list)
        for photo_index, texts in enumerate(captions):
            for text in texts:
                for subject in {None, _find_subject(text)}:
                    self._by_subject[subject].append((photo_index, text))

    def __call__(self, photo_index: int, caption: str, rng: np.random.Generator) -> CaptionEdit:
        subject = _find_subject(caption)
        if all(source_index == photo_index for source_index, _ in self._by_subject[subject]):
            subject = None
        candidates = self._by_subject[subject]
        source_index = photo_index
        while source_index == photo_index:
            source_index, text = candidates[rng.integers(len(candidates))]
        if subject is None:
            return replace_caption(text)
        return CaptionEdit(
            text, [i for i, word in enumerate(_normalize_words(text)) if word != subject] or [0]
        )


def change_sentiment(caption: str, rng: np.random.Generator) -> CaptionEdit:
    """Reverse a sentiment word, or else insert one before the subject."""
    words, normalized_words = caption.split(), _normalize_words(caption)
    for sentiment_words, opposite_words in (SENTIMENTS, SENTIMENTS[::-1]):
        if matches := [i for i, word in enumerate(normalized_words) if word in sentiment_words]:
            position = matches[0]
            words[position] = (
                words[position]
                .lower()
                .replace(normalized_words[position], rng.choice(opposite_words))
            )
            break
    else:
        subject = _find_subject(caption)
        position = (
            normalized_words.index(subject)
            if subject
            else int(normalized_words[0] in ("a", "an", "the", "two"))
        )
        words.insert(position, str(rng.choice(SENTIMENTS[rng.integers(2)])))
    if position and normalized_words[position - 1] in ("a", "an"):
        words[position - 1] = words[position - 1][0] + "n" * (words[position][0] in "aeiou")
    return CaptionEdit(" ".join(words), [position])


def _normalize_words(caption: str) -> list[str]:
    return [word.strip(string.punctuation).lower() for word in caption.split()]


def _find_subject(caption: str) -> str | None:
    return next((word for word in _normalize_words(caption) if word in PERSON_WORDS), None)
