"""A segmenter that returns a centred square, without a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from PIL.Image import Image
from pydantic import Field

from sgs.data.masks import Mask
from sgs.regions.crops import CENTRE_SIDE, create_centre_mask


@dataclass
class CentreSquare:
    """Returns a centred square mask, `side` of the photo's shorter side."""

    side: Annotated[float, Field(gt=0, le=1)] = CENTRE_SIDE

    def __call__(self, images: Sequence[Image]) -> list[Mask | None]:
        return [create_centre_mask(image.size, self.side) for image in images]
