import json
from pathlib import Path

import pytest
from PIL import Image

from sgs.cli import main


@pytest.fixture
def make_crops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "blue"):
        Image.new("RGB", (50, 30), colour).save(f"{colour}.png")

    def run_command(records, *flags):
        rows = [{"id": key, "image": f"{name}.png", "fake_cls": "origin"} for key, name in records]
        Path("data.json").write_text(json.dumps(rows))
        return main(["make_crops", "--data", "data.json", "--segmenter", "centre", *flags])

    return run_command


def read_crop_colours():
    return {path.name: Image.open(path).getpixel((9, 9)) for path in Path("crops/fg").iterdir()}


RED, BLUE = (255, 0, 0), (0, 0, 255)


def test_every_record_gets_its_own_files_inside_the_directory(make_crops):
    assert (
        make_crops([(7, "red"), (7, "blue"), (7, "red"), ("007", "red"), ("../../x", "blue")]) == 0
    )
    assert read_crop_colours() == {
        "7.png": RED,
        "7_2.png": BLUE,
        "7_3.png": RED,
        "007.png": RED,
        "_._.._x.png": BLUE,
    }


def test_existing_crops_are_kept_unless_they_are_another_photos(make_crops, capsys):
    make_crops([(1, "red")])
    assert make_crops([(1, "red"), (2, "red")], "side=1") == 0
    assert [Image.open(f"crops/fg/{n}.png").height for n in (1, 2)] == [22, 30]
    assert make_crops([(1, "blue")]) == 2
    assert "another image (red.png)" in capsys.readouterr().err
    assert make_crops([(1, "blue")], "--overwrite") == 0
    assert read_crop_colours() == {"1.png": BLUE, "2.png": RED}
    Image.new("RGB", (9, 9)).save("blue.png")
    assert make_crops([(1, "blue")]) == 2


def test_unreadable_photos_are_reported_and_the_rest_written(make_crops, capsys):
    Path("empty.png").touch()
    records = [(1, "absent"), (2, "empty"), (3, "red")]
    assert make_crops(records, "--check") == 1
    assert not Path("crops").exists()
    assert make_crops(records) == 1
    assert read_crop_colours() == {"3.png": RED}
    assert "2 records could not be used" in capsys.readouterr().out


def test_yolo_weights_select_yolo_with_no_fallback(make_crops, capsys):
    make_crops([(1, "red")], "--check")
    assert main(["make_crops", "--data", "data.json", "--model", "yolov8s-seg.pt"]) == 2
    assert "no YOLO weights" in capsys.readouterr().err
