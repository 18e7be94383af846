"""A backbone's tokenizer and token embeddings."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, normalizers
from torch import Tensor
from torch.nn import functional as F

from sgs.base.errors import InputError
from sgs.runtime.transfers import copy_to_device

WORD_CACHE_SIZE = 1 << 16
_PUNCTUATION = ".,;:!?\"'()"
# All these models were trained on lower case, but SigLIP 2's files do not convert to it.
_LOWERCASE = normalizers.Lowercase()


class TextTokenizer(Protocol):
    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids in lower case, without start and end tokens."""

    def get_token_id(self, token: str) -> int | None: ...


class JsonTokenizer:
    """Reads a `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not a valid tokenizer: {error}") from error
        # A tokenizer is saved with the settings of its last call.
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        steps = [_LOWERCASE, self._tokenizer.normalizer]
        self._tokenizer.normalizer = normalizers.Sequence([s for s in steps if s is not None])

    def encode_texts(self, texts: Sequence[str], *, special: bool = False) -> list[list[int]]:
        """With `special`, include the start and end tokens."""
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)
        return [encoding.ids for encoding in encodings]

    def get_token_id(self, token: str) -> int | None:
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id


class SentencePieceTokenizer:
    """Reads a `tokenizer.model`: for SigLIP 2, in a tenth of the JSON file's time and memory."""

    def __init__(self, path: Path) -> None:
        try:
            self._processor = SentencePieceProcessor(str(path))
        except (RuntimeError, OSError) as error:
            raise InputError(f"{path} is not a valid tokenizer: {error}") from error

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        lowered = list(map(_LOWERCASE.normalize_str, texts))
        ids: list[list[int]] = self._processor.encode(lowered, num_threads=1)
        return ids

    def get_token_id(self, token: str) -> int | None:
        token_id = self._processor.piece_to_id(token)
        return None if self._processor.is_unknown(token_id) else token_id


class Vocabulary:
    """`embeddings` (V, widths.word) stay where they are: a run reads few of SigLIP 2's 0.8 GB."""

    def __init__(self, tokenizer: TextTokenizer, embeddings: Tensor, device: torch.device) -> None:
        self._tokenizer, self._embeddings, self._device = tokenizer, embeddings, device
        self._word_ids: dict[str, list[int]] = {}

    def embed_tokens(self, ids: Tensor) -> Tensor:
        distinct, index = ids.unique(return_inverse=True)
        rows = copy_to_device(self._embeddings[distinct], self._device).float()
        return rows[copy_to_device(index, self._device)]

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """A word without tokens, such as punctuation under SigLIP, receives zeros."""
        ids = self._tokenize_words(words)
        tokens = self.embed_tokens(torch.from_numpy(np.fromiter(chain(*ids), np.int64)))
        offsets = copy_to_device(np.cumsum([0, *map(len, ids)])[:-1], self._device)
        index = torch.arange(len(tokens), device=self._device)
        return F.normalize(F.embedding_bag(index, tokens, offsets), dim=-1)

    def _tokenize_words(self, words: Sequence[str]) -> list[list[int]]:
        if len(self._word_ids) > WORD_CACHE_SIZE:
            self._word_ids.clear()
        missing = list(set(words).difference(self._word_ids))
        # The space selects the tokens that SigLIP 2 uses for a word within a sentence.
        spaced = [f" {word.strip(_PUNCTUATION)}" for word in missing]
        self._word_ids.update(zip(missing, self._tokenizer.encode_texts(spaced), strict=True))
        return list(map(self._word_ids.__getitem__, words))
