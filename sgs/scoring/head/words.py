"""Split captions into the words that the head reads. Importing this does not import torch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sgs.scoring.backbones.tokenization import detect_truncated_texts

MAX_WORD_COUNT = 64
MAX_WORD_LENGTH = 40
CAPTION_CUT_NOTE = "The caption was cut; the scene head read only its start."
WORD_CUT_NOTE = f"A word was cut; the scene head read only its first {MAX_WORD_LENGTH} characters."


def split_words(caption: str) -> list[str]:
    """Return the first MAX_WORD_COUNT whitespace-separated words, truncated to MAX_WORD_LENGTH."""
    # JSON allows lone surrogates, which the tokenizer rejects.
    words = caption.encode(errors="replace").decode().split(maxsplit=MAX_WORD_COUNT)
    return [word[:MAX_WORD_LENGTH] for word in words[:MAX_WORD_COUNT]]


class SelectedWords(NamedTuple):
    """The `words` that a head reads, and each one's index in `caption.split()`."""

    words: list[str]
    indices: Sequence[int]
    is_english: bool = True

    @property
    def text(self) -> str:
        return " ".join(self.words)


def select_all_words(caption: str) -> SelectedWords:
    words = split_words(caption)
    return SelectedWords(words, range(len(words)))


def build_truncation_notes(
    model: str,
    captions: Sequence[str],
    select_words: Callable[[str], SelectedWords] = select_all_words,
) -> dict[str, list[str]]:
    """Return notes, by caption, on the captions that a head on `model` does not read in full."""
    notes = {}
    texts = (select_words(caption).text for caption in captions)
    for caption, is_truncated in zip(captions, detect_truncated_texts(model, texts), strict=True):
        words = caption.split()
        if is_truncated or len(words) > MAX_WORD_COUNT:
            notes[caption] = [CAPTION_CUT_NOTE]
        has_long_word = max(map(len, words), default=0) > MAX_WORD_LENGTH
        if has_long_word and any(
            len(words[i]) > MAX_WORD_LENGTH for i in select_words(caption).indices
        ):
            notes.setdefault(caption, []).append(WORD_CUT_NOTE)
    return notes
