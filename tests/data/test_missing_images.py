"""A run that takes all its outputs from tables needs no images."""

import json

import pytest
from PIL import Image

BOX = [10, 10, 30, 30]
# The image's name, `fake_cls`, `fake_image_box`, and the table's score and box.
ROWS = [
    ("a", "orig", [], 0.2, None),
    ("a", "orig", [], 0.6, [0, 0, 9, 9]),
    ("b", "face_swap", BOX, 0.9, [10, 10, 30, 26]),
    ("c", "face_swap", BOX, 0.4, None),
]


@pytest.fixture
def keys(tmp_path):
    records = [
        {"image": f"{name}.png", "text": "A crowd", "fake_cls": fake_cls, "fake_image_box": box}
        for name, fake_cls, box, _, _ in ROWS
    ]
    table = [{"row": index, "score": row[3], "box": row[4]} for index, row in enumerate(ROWS)]
    for name, rows in (("records.json", records), ("table.json", table)):
        (tmp_path / name).write_text(json.dumps(rows))
    return {"val_file": tmp_path / "records.json", "detector_table": tmp_path / "table.json"}


@pytest.mark.slow
def test_metrics_are_equal_with_no_images_and_with_some(run_test, keys, tmp_path):
    runs = [run_test(name="none", report=True, **keys)]
    for index, name in enumerate("bac"):
        Image.new("RGB", (64 + index, 48)).save(tmp_path / f"{name}.png")
        runs.append(run_test(name=name, **keys))
    assert [run.metrics["rows"]["without_image"] for run in runs] == [4, 3, 1, 0]
    assert "4 rows have no image file" in " ".join(runs[0].metrics["notes"])
    assert [row["width"] for row in runs[1].rows] == [None, None, 64, None]
    for run in runs:
        assert run.status == 0
        assert run.metrics["hammer"]["IOU_score"] == pytest.approx(100 * (1 + 0 + 0.8 + 0) / 4)
        assert run.metrics["hammer"] == pytest.approx(runs[-1].metrics["hammer"])
        assert run.rows[2]["hammer_box"] == pytest.approx([10, 10, 30, 26])


@pytest.mark.slow
def test_a_box_whose_meaning_depends_on_the_image_size_is_refused(run_test, keys, capsys):
    path = keys["detector_table"]
    path.write_text(path.read_text().replace("[0, 0, 9, 9]", "[0, 0, 0.05, 0.05]"))
    assert run_test(**keys).status == 2
    assert "so near the origin" in capsys.readouterr().err


def test_a_model_still_needs_the_images(run_test, keys, capsys):
    assert run_test(**keys, sgs=True).status == 2
    assert "4 of 4 images are missing" in capsys.readouterr().err
