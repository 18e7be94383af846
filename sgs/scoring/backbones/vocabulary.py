"""A backbone's token embeddings."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sgs.runtime.transfers import copy_to_device
from sgs.scoring.backbones.tokenization import TextTokenizer

WORD_CACHE_SIZE = 1 << 16
_PUNCTUATION = ".,;:!?\"'()"


class Vocabulary:
    """Looks up token embeddings (V, widths.word), and copies only the selected rows to `device`.

    SigLIP 2's table has 0.8 GB, of which a run reads few rows.
    """

    def __init__(self, tokenizer: TextTokenizer, embeddings: Tensor, device: torch.device) -> None:
        self._tokenizer, self._embeddings, self._device = tokenizer, embeddings, device
        self._word_ids: dict[str, list[int]] = {}

    def embed_tokens(self, ids: Tensor) -> Tensor:
        distinct, index = ids.unique(return_inverse=True)
        rows = copy_to_device(self._embeddings[distinct], self._device).float()
        return rows[copy_to_device(index, self._device)]

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return each word's unit mean token embedding, or zeros if the word has no tokens."""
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
