"""Split captions into the words that the head reads. Importing this does not import torch."""

from collections.abc import Sequence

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


def build_truncation_notes(model: str, captions: Sequence[str]) -> dict[str, list[str]]:
    """Return notes, by caption, on the captions that a head on `model` does not read in full."""
    notes = {}
    texts = (" ".join(split_words(caption)) for caption in captions)
    for caption, is_truncated in zip(captions, detect_truncated_texts(model, texts), strict=True):
        words = caption.split()
        if is_truncated or len(words) > MAX_WORD_COUNT:
            notes[caption] = [CAPTION_CUT_NOTE]
        if max(map(len, words[:MAX_WORD_COUNT]), default=0) > MAX_WORD_LENGTH:
            notes.setdefault(caption, []).append(WORD_CUT_NOTE)
    return notes
