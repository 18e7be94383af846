"""`sgs predict` on a directory, with a tiny HAMMER."""

import csv
import json
from pathlib import Path

import pytest

from sgs.cli import main

pytestmark = pytest.mark.slow
CAPTIONS = {"astronaut": "=1+1", "camera": 'A <b>man</b>, "café"', "coffee": "", "rocket": "Dusk"}


@pytest.fixture
def directory(tmp_path, photos):
    (directory := tmp_path / "photos").mkdir()
    for name, photo in photos.items():
        photo.save(directory / f"{name}.jpg")
        (directory / f"{name}.txt").write_text(CAPTIONS[name], encoding="utf-8")
    return directory


@pytest.fixture
def run_predict(tiny, directory):
    keys = ["--config", "hammer", *(f"{key}={value}" for key, value in tiny.items())]
    return lambda *flags: main(["predict", "--image", str(directory), *keys, *map(str, flags)])


def test_the_terminal_and_the_csv_are_ranked(run_predict, directory, tmp_path, capsys):
    (directory / "broken.jpg").write_bytes(b"")
    assert run_predict("--json") == 1
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    error_row = rows.pop(1)
    assert {Path(row["image"]).stem: row["text"] for row in rows} == CAPTIONS
    rows.sort(key=lambda row: -row["hammer_score"])
    expected = [row["image"] for row in (*rows, error_row)]
    assert expected[:-1] != sorted(expected[:-1])

    path = tmp_path / "ranking.csv"
    assert run_predict("--csv", path) == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line in expected] == expected
    assert [line.split("  ")[-1].strip() for line in lines[-6:-1]] == expected
    table = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    assert [row["image"] for row in table] == expected
    assert [float(row["hammer_score"]) for row in table[:-1]] == [r["hammer_score"] for r in rows]
    assert {row["text"] for row in table} == {"'=1+1", CAPTIONS["camera"], "", "Dusk"}
    assert table[-1]["flagged"] == "" and "broken.jpg: the file is empty" in table[-1]["reason"]


def test_the_gallery_shows_each_photo_with_its_caption(run_predict, directory, tmp_path, browser):
    path = tmp_path / "gallery.html"
    assert run_predict("--html", path) == 0
    browser.open_page(path)
    assert sorted(browser.get_texts("article .caption")) == sorted(CAPTIONS.values())
    assert browser("document.title").endswith(str(directory))


@pytest.mark.parametrize("name", ["csv", "html"])
def test_an_output_replaces_a_file_only_with_overwrite(run_predict, directory, tmp_path, name):
    (path := tmp_path / f"mine.{name}").write_text("The user's notes")
    assert run_predict(f"--{name}", path) == 2 and path.read_text() == "The user's notes"
    assert run_predict(f"--{name}", path, "--overwrite") == 0 and "Dusk" in path.read_text()
    assert run_predict(f"--{name}", directory / "rocket.txt", "--overwrite") == 2
    assert (directory / "rocket.txt").read_text() == "Dusk"


def test_the_csv_never_replaces_the_input_table(run_predict, directory, capsys):
    (path := directory / "pairs.csv").write_text("image,text\nrocket.jpg,Dusk\n")
    assert run_predict("--image", path, "--csv", path, "--overwrite") == 2
    assert "would overwrite the input" in capsys.readouterr().err
