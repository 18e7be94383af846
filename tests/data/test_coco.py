import json

import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.data.coco import read_coco

SQUARE = [10, 10, 19, 10, 19, 19, 10, 19]
SIZE = (40, 30)


@pytest.fixture
def directory(tmp_path):
    Image.new("RGB", SIZE).save(tmp_path / "a.jpg")
    return tmp_path


def write_json(path, data):
    path.write_text(json.dumps(data))
    return path


def test_both_forms_give_the_same_photo(directory):
    row = {
        "image": "a.jpg",
        "captions": ["Two people"],
        "boxes": [[30, 0, 34, 4], [10, 10, 19, 19]],
        "people": [{"polygons": [SQUARE]}],
    }
    instances = {
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "segmentation": [SQUARE]},
            {
                "image_id": 7,
                "category_id": 1,
                "segmentation": {"counts": []},
                "bbox": [30, 0, 4, 4],
            },
            {"image_id": 7, "category_id": 2, "segmentation": [[0, 0, 5, 0, 5, 5]]},
        ],
    }
    captions = write_json(
        directory / "c.json", {"annotations": [{"image_id": 7, "caption": "Two people\n"}]}
    )
    for (photo,) in (
        read_coco(write_json(directory / "index.jsonl", row)),
        read_coco(write_json(directory / "i.json", instances), captions=captions),
    ):
        assert photo.captions == ("Two people",)
        assert (
            photo.draw_people_mask(SIZE).sum()
            == photo.draw_people_mask(SIZE)[10:20, 10:20].sum()
            == 100
        )
        assert (
            photo.draw_unknown_mask(SIZE).sum()
            == photo.draw_unknown_mask(SIZE)[:5, 30:35].sum()
            == 25
        )


def test_an_unannotated_photo_is_not_one_without_people(directory):
    (unannotated,) = read_coco(write_json(directory / "a.jsonl", {"image": "a.jpg"}))
    (empty,) = read_coco(write_json(directory / "b.jsonl", {"image": "a.jpg", "people": []}))
    assert (unannotated.outlines, empty.outlines) == (None, ())


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("x.json", [1], "neither COCO"),
        ("x.jsonl", {"image": "b.jpg"}, r"missing, such as .*b\.jpg"),
    ],
)
def test_bad_files_are_refused_with_the_cause(directory, name, data, message):
    with pytest.raises(InputError, match=message):
        read_coco(write_json(directory / name, data))
