"""The scene head as a segmenter on its own. The test loop gets its masks with its scores."""

from collections.abc import Sequence

from PIL.Image import Image
from scipy import ndimage

from sgs.config.fields import Count, UserPath
from sgs.config.head import HeadConfig
from sgs.data.masks import Mask
from sgs.regions.crops import MIN_AREA_FRAC, TOPK, Share, merge_largest_masks
from sgs.runtime.device import Runtime
from sgs.scoring.head import SceneHead


class HeadSegmenter:
    """Returns the head's masks. People who touch form one component, and count as one person."""

    def __init__(
        self,
        runtime: Runtime,
        model: str | None = None,
        weights: UserPath | None = None,
        topk: Count = TOPK,
        min_area_frac: Share = MIN_AREA_FRAC,
        patch_model: str | None = None,
    ) -> None:
        path = HeadConfig(weights=weights).weights_file
        self.head = SceneHead.load(path, runtime, model, patch_model)
        self.topk, self.min_area_frac = topk, min_area_frac

    def __call__(self, images: Sequence[Image]) -> list[Mask | None]:
        masks = self.head.segment_images(images)
        return [None if mask is None else self._keep_largest_components(mask) for mask in masks]

    def _keep_largest_components(self, mask: Mask) -> Mask | None:
        labels, count = ndimage.label(mask)
        component_masks = (labels == label for label in range(1, count + 1))
        return merge_largest_masks(component_masks, self.topk, self.min_area_frac)
