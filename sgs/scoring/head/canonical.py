"""The cosine of two vectors in a canonical-correlation space."""

from torch import Tensor, nn
from torch.nn import functional as F

CANONICAL_WIDTH = 96


class CanonicalCosine(nn.Module):
    """Each side has its own projection, into a space where the halves of true pairs agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Linear(width, min(width, CANONICAL_WIDTH)) for _ in range(2))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Map two sides (N, width) to their cosines (N,)."""
        return F.cosine_similarity(self.first(first), self.second(second))
