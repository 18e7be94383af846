"""Captions and their words as tensors, from one text pass per distinct caption."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgs.runtime.transfers import copy_to_device
from sgs.scoring.backbones.base import Backbone

CACHE_SIZE = 4096


class EncodedText(NamedTuple):
    """The embeddings of N captions and of their M words.

    captions: unit embeddings (N, E).
    words: the mean token embedding (M, word_width) of each word, caption after caption.
    rows: the index (M,) of each word's caption.
    """

    captions: Tensor
    words: Tensor
    rows: Tensor


class TextEncoder:
    """Embeds captions, and caches the most recent, since DGM4 repeats them with other images."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._cache: OrderedDict[str, Tensor] = OrderedDict()

    def __call__(self, captions: Sequence[Sequence[str]]) -> EncodedText:
        """Encode captions, each given as the result of `split_words`."""
        texts = [" ".join(words) for words in captions]
        if missing := [text for text in dict.fromkeys(texts) if text not in self._cache]:
            self._cache.update(zip(missing, self.backbone.embed_texts(missing), strict=True))
        embeddings = torch.stack([self._cache[text] for text in texts])
        for text in texts:
            self._cache.move_to_end(text)
        while len(self._cache) > CACHE_SIZE:
            self._cache.popitem(last=False)
        return attach_words(self.backbone, captions, embeddings)


def attach_words(
    backbone: Backbone, captions: Sequence[Sequence[str]], embeddings: Tensor
) -> EncodedText:
    """Add the words of `captions` to their `embeddings` (N, E), on the same device."""
    rows = torch.arange(len(captions)).repeat_interleave(torch.tensor([*map(len, captions)]))
    words = backbone.embed_words([word for caption in captions for word in caption])
    device = embeddings.device
    return EncodedText(embeddings, words.to(device), copy_to_device(rows, device))
