"""HAMMER's caption preprocessing, and the mapping from its pieces to the caption's words."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

MAX_PIECES = 126
_PUNCTUATION = str.maketrans("-/", "  ", ",.'!?\"()*#:;~")


@dataclass(frozen=True, slots=True)
class Caption:
    """A caption as HAMMER reads it. The two word lists have an entry for each id after `[CLS]`."""

    ids: NDArray[np.int32]
    tokenizer_words: NDArray[np.int32]  # What DGM4's `fake_text_pos` is applied to.
    words: NDArray[np.int32]  # Indices into `raw_caption.split()`.
    cut: bool


class CaptionTokenizer:
    """Cleans and tokenizes captions as the original does.

    `vocabulary` is BERT's `vocab.txt`, or a `tokenizer.json` such as RoBERTa's.
    """

    def __init__(self, vocabulary: Path, max_words: int = 50) -> None:
        self.max_words = max_words
        self._tokenizer: Tokenizer | BertWordPieceTokenizer
        if vocabulary.suffix == ".json":
            self._tokenizer = Tokenizer.from_file(str(vocabulary))
            self._tokenizer.encode_special_tokens = True  # `<mask>` in a caption is text.
        else:  # BERT's special tokens are in upper case, so no cleaned caption contains them.
            self._tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=True)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def __call__(self, captions: Sequence[str]) -> list[Caption]:
        cleaned = [clean_caption(caption, self.max_words) for caption in captions]
        # RoBERTa has tokens for whitespace, and they would belong to no word.
        cleaned = [text if text.strip() else "" for text in cleaned]
        encodings = self._tokenizer.encode_batch(cleaned)
        return [_build_caption(*parts) for parts in zip(captions, cleaned, encodings, strict=True)]


def clean_caption(caption: str, max_words: int) -> str:
    text = re.sub(r"\s{2,}", " ", _strip_punctuation(caption)).rstrip("\n").strip(" ")
    return " ".join(text.split(" ")[:max_words])


def pad_captions(captions: Sequence[Caption]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return ids (B, L) and the mask that is false on padding."""
    lengths = np.array([len(caption.ids) for caption in captions])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = np.concatenate([caption.ids for caption in captions])
    return ids, mask


def _strip_punctuation(text: str) -> str:
    return text.lower().translate(_PUNCTUATION).replace("<person>", "person")


def _build_caption(raw: str, cleaned: str, encoding: Encoding) -> Caption:
    # The original drops the final [SEP], and its weights were trained that way.
    end = min(len(encoding) - 1, 1 + MAX_PIECES)
    # Cleaning can split a word in several chunks or delete it, but never joins two.
    chunk_word_indices = [
        index
        for index, word in enumerate(raw.split())
        for _ in range(1 if word.isalnum() else len(_strip_punctuation(word).split()))
    ]
    starts = [chunk.start() for chunk in re.finditer(r"\S+", cleaned)]
    chunks = (max(bisect_right(starts, start) - 1, 0) for start, _ in encoding.offsets[1:end])
    words = [chunk_word_indices[chunk] for chunk in chunks]
    return Caption(
        ids=np.array(encoding.ids[:end], dtype=np.int32),
        tokenizer_words=np.array(encoding.word_ids[1:end], dtype=np.int32),
        words=np.array(words, dtype=np.int32),
        cut=len(starts) < len(chunk_word_indices) or end < len(encoding) - 1,
    )
