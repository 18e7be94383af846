"""SAM, prompted by DETR's person boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from PIL.Image import Image

from sgs.config.fields import Count
from sgs.data.masks import Mask
from sgs.regions.crops import MIN_AREA_FRAC, TOPK, Share, Side, merge_largest_masks

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

MAX_SIDE = 1024  # SAM's input size. Full-size masks of each person could exhaust memory.


@dataclass
class SamPeople:
    """Segments the people that `detector` finds.

    `imgsz` is the shorter side of the detector's input, and `conf` its minimum score.
    """

    pretrained: ClassVar = ("model", "detector")

    runtime: "Runtime"
    model: str = "facebook/sam-vit-base"
    detector: str = "facebook/detr-resnet-50"
    imgsz: Side = 480
    conf: Share = 0.7
    topk: Count = TOPK
    min_area_frac: Share = MIN_AREA_FRAC

    def __post_init__(self) -> None:
        from sgs.regions.sam_networks import BoxSegmenter, PersonDetector

        self.detect_people = PersonDetector(self.detector, self.runtime, self.imgsz, self.conf)
        self.segment_boxes = BoxSegmenter(self.model, self.runtime)

    def __call__(self, images: Sequence[Image]) -> list[Mask | None]:
        return [self._segment_subject(image.copy()) for image in images]

    def _segment_subject(self, image: Image) -> Mask | None:
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        # SAM is the slow part, and a small box cannot hold a large enough mask.
        min_area = self.min_area_frac * image.width * image.height
        boxes = [b for b in self.detect_people(image) if (b[2] - b[0]) * (b[3] - b[1]) >= min_area]
        person_masks = self.segment_boxes(image, boxes) if boxes else []
        return merge_largest_masks(person_masks, self.topk, self.min_area_frac)
