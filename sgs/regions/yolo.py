"""YOLOv8-seg, the released crop script's segmenter. It is an extra, because it is AGPL."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import PIL.Image
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.config.fields import Count, UserPath
from sgs.data.masks import Mask
from sgs.regions.crops import MIN_AREA_FRAC, TOPK, Share, Side, merge_largest_masks

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

# Ultralytics reads these as it is imported. Offline, it sends no usage events or crash reports.
ULTRALYTICS_ENVIRONMENT = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "ULTRALYTICS_SAFE_LOAD": "true",
}


@dataclass
class YoloPeople:
    runtime: "Runtime"
    model: UserPath = Path("yolov8s-seg.pt")
    imgsz: Side = 896
    conf: Share = 0.25
    topk: Count = TOPK
    min_area_frac: Share = MIN_AREA_FRAC

    def __post_init__(self) -> None:
        if self.model.suffix != ".pt" or not self.model.is_file():
            raise InputError(
                f"There are no YOLO weights at {self.model}. Download a `-seg.pt` file from "
                "https://github.com/ultralytics/assets/releases and give its path as `model`."
            )
        yolo = import_ultralytics().YOLO
        try:
            self.network = yolo(str(self.model.absolute()))
        except Exception as error:  # Unpickling an arbitrary file can raise anything.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load the YOLO weights {self.model}: {reason}") from error
        self.person_classes = [
            index for index, name in self.network.names.items() if name == "person"
        ]
        if self.network.task != "segment" or not self.person_classes:
            raise InputError(f"{self.model} does not segment a `person` class: use a `-seg` model.")

    def __call__(self, images: Sequence[Image]) -> list[Mask | None]:
        import torch

        thread_count = torch.get_num_threads()
        # One at a time: YOLO pads a mixed batch differently, which changes its masks.
        masks = [self._segment_subject(image) for image in images]
        torch.set_num_threads(
            thread_count
        )  # Its first call lowers this, for every other model too.
        return masks

    def _segment_subject(self, image: Image) -> Mask | None:
        (result,) = self.network.predict(
            image,
            imgsz=self.imgsz,
            conf=self.conf,
            classes=self.person_classes,
            retina_masks=True,
            device=self.runtime.device,
            verbose=False,
        )
        person_masks = [] if result.masks is None else result.masks.data.bool().cpu().numpy()
        return merge_largest_masks(person_masks, self.topk, self.min_area_frac)


def import_ultralytics() -> Any:
    """Import Ultralytics with weights-only loading, no telemetry and no package installation."""
    os.environ.update(ULTRALYTICS_ENVIRONMENT)
    original_open = PIL.Image.open
    try:
        with warnings.catch_warnings():  # It installs warning filters as it is imported.
            import ultralytics
            import ultralytics.models  # Its submodules load lazily, and these apply its patches.
    except ImportError as error:
        raise InputError(
            f"The `yolo` segmenter is an extra ({error}): run `pip install '.[yolo]'`."
        ) from error
    finally:
        # Its replacement turns any unreadable photo into a crash over a missing HEIF plugin.
        PIL.Image.open = original_open
    return ultralytics
