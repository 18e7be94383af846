"""The cosine similarity of sentence embeddings."""

from collections.abc import Sequence

import torch
from sentence_transformers import SentenceTransformer

from sgs.base import hub


class SentenceSimilarity:
    def __init__(self, name: str, device: torch.device) -> None:
        directory = hub.resolve_model_directory(name)
        with hub.convert_loader_errors(name):
            self.model = SentenceTransformer(str(directory), device=str(device))
        hub.check_tokenizer(self.model.tokenizer, name)
        self.model.tokenizer.split_special_tokens = True  # `[SEP]` in a sentence is text.

    def __call__(self, first: Sequence[str], second: Sequence[str]) -> list[float]:
        """Return the cosine of each pair."""
        vectors = self.model.encode(
            [*first, *second], normalize_embeddings=True, show_progress_bar=False
        )
        cosines: list[float] = (vectors[: len(first)] * vectors[len(first) :]).sum(1).tolist()
        return cosines
