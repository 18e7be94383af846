"""The segmenters that look for people."""

import pickle

import numpy as np
import pytest
import torch

from sgs.base.errors import InputError
from sgs.data.images import decode_image
from sgs.regions import yolo
from sgs.regions.sam import SamPeople
from sgs.runtime.device import Runtime
from sgs.scoring.head.segmenter import HeadSegmenter


def assert_mask_covers_the_astronaut(mask):
    def get_value_at(x, y):
        return mask[int(y * mask.shape[0]), int(x * mask.shape[1])]

    assert get_value_at(0.44, 0.25) and get_value_at(0.35, 0.65) and not get_value_at(0.9, 0.1)


@pytest.mark.slow
def test_sam_segments_the_boxes_from_detr(photos):
    with torch.no_grad():
        segmenter = SamPeople(Runtime.select("cpu", "fast"), imgsz=320)
        astronaut, coffee = segmenter([photos["astronaut"], photos["coffee"]])
    assert_mask_covers_the_astronaut(astronaut)
    assert coffee is None


@pytest.mark.slow
def test_the_head_finds_the_same_person(photos):
    astronaut, coffee = HeadSegmenter(Runtime.select("cpu"))(
        [photos["astronaut"], photos["coffee"]]
    )
    assert_mask_covers_the_astronaut(astronaut)
    assert coffee is None


@pytest.fixture
def ultralytics(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    try:
        return yolo.import_ultralytics()
    except InputError:
        pytest.skip("needs the yolo extra")


def test_yolo_equals_ultralytics(ultralytics, tmp_path, photos):
    from ultralytics.nn.tasks import SegmentationModel

    torch.manual_seed(0)
    network = SegmentationModel("yolov8n-seg.yaml", nc=2, verbose=False)
    network.names = {0: "dog", 1: "person"}
    # Untrained batch norms let the signal die out, so take their statistics from noise.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()(torch.rand(4, 3, 96, 96))
    torch.save(
        {"model": network.eval(), "train_args": {"task": "segment"}},
        path := tmp_path / "tiny-seg.pt",
    )
    images, threads = [photos["astronaut"], photos["coffee"]], torch.get_num_threads()
    actual = yolo.YoloPeople(Runtime.select("cpu"), path, 96, 0.01, 2, 0)(images)
    assert torch.get_num_threads() == threads
    for image, mask in zip(images, actual, strict=True):
        (result,) = ultralytics.YOLO(path)(image, imgsz=96, conf=0.01, retina_masks=True)
        people = result.masks.data[result.boxes.cls == 1].bool()
        assert len(people) > 2
        largest = people[people.sum((1, 2)).argsort(descending=True, stable=True)[:2]]
        assert np.array_equal(mask, largest.any(0))


@pytest.mark.slow
def test_an_unreadable_image_raises_the_usual_error(ultralytics, tmp_path):
    (tmp_path / "empty.png").touch()
    with pytest.raises(InputError, match="the file is empty"):
        decode_image(tmp_path / "empty.png")


def test_yolo_is_offline_and_loads_weights_only(ultralytics, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Touch()}, path := tmp_path / "bad-seg.pt", pickle_module=pickle)
    with pytest.raises(InputError, match="Cannot load the YOLO weights"):
        yolo.YoloPeople(Runtime.select("cpu"), path)
    assert not (tmp_path / "ran").exists()
    assert not ultralytics.utils.ONLINE
    assert not ultralytics.utils.AUTOINSTALL
