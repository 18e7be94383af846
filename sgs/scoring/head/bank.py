"""Clusters of true news pairs, which serve as a reference for an image-caption cosine."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TERM_COUNT = 3
CROSS_MODAL_SCALE = 100
NEIGHBOUR_SCALE = 40


class ReferenceBank(nn.Module):
    """Holds each cluster's unit mean embeddings (K, E), in `images` and `captions`."""

    images: Tensor
    captions: Tensor

    def __init__(self, cluster_count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(cluster_count, width))
        self.register_buffer("captions", torch.zeros(cluster_count, width))

    def compute_terms(self, images: Tensor, captions: Tensor) -> Tensor:
        """Return three cosines (N, 3) for pairs of unit embeddings (N, E).

        The first is the image's soft maximum over the bank's captions, and the second the caption's
        over the bank's images. They are high for an input that matches anything. The third compares
        the caption with the captions of similar images.
        """
        maxima = [
            ((CROSS_MODAL_SCALE * x @ bank.T).logsumexp(1) - math.log(len(bank)))
            / CROSS_MODAL_SCALE
            for x, bank in ((images, self.captions), (captions, self.images))
        ]
        expected = (NEIGHBOUR_SCALE * images @ self.images.T).softmax(1) @ self.captions
        mean = self.captions.mean(0)
        return torch.stack([*maxima, F.cosine_similarity(expected - mean, captions - mean)], dim=1)
