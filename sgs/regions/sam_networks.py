"""Find people's boxes with a detector such as DETR, and segment them with SAM."""

from PIL.Image import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection, SamModel, SamProcessor

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.data.masks import Mask
from sgs.data.pixels import clamp_aspect_ratio
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import load_network, move_inputs


class PersonDetector:
    def __init__(self, name: str, runtime: Runtime, shorter_side: int, min_score: float) -> None:
        self.network = load_network(AutoModelForObjectDetection, name, runtime)
        size = {"shortest_edge": shorter_side, "longest_edge": 2 * shorter_side}
        self.processor = hub.load_pretrained(AutoImageProcessor, name, size=size)
        self.min_score = min_score
        labels = self.network.config.id2label
        self.person_labels = {index for index, label in labels.items() if label == "person"}
        if not self.person_labels:
            raise InputError(f"The detector {name!r} has no `person` class.")

    def __call__(self, image: Image) -> list[list[float]]:
        """Return the boxes in one image as pixel corners. Padding a batch would move them."""
        pixels = self.processor(clamp_aspect_ratio(image), return_tensors="pt")
        output = self.network(**move_inputs(self.network, pixels))
        output.logits, output.pred_boxes = output.logits.float(), output.pred_boxes.float()
        (detections,) = self.processor.post_process_object_detection(
            output, self.min_score, [image.size[::-1]]
        )
        labelled = zip(detections["boxes"].tolist(), detections["labels"].tolist(), strict=True)
        return [box for box, label in labelled if label in self.person_labels]


class BoxSegmenter:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self.network = load_network(SamModel, name, runtime)
        self.processor = hub.load_pretrained(SamProcessor, name)

    def __call__(self, image: Image, boxes: list[list[float]]) -> list[Mask]:
        """Return a mask (H, W) for each box of pixel corners."""
        inputs = self.processor(image, input_boxes=[boxes], return_tensors="pt")
        expected = {name: inputs[name] for name in ("pixel_values", "input_boxes")}
        output = self.network(**move_inputs(self.network, expected), multimask_output=False)
        (masks,) = self.processor.post_process_masks(
            output.pred_masks.float().cpu(),
            inputs["original_sizes"],
            inputs["reshaped_input_sizes"],
        )
        return list(masks[:, 0].numpy())
