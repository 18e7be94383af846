import json
import random
from pathlib import Path

import pytest

from sgs.base.errors import InputError
from sgs.data.crops.files import assign_file_names
from sgs.data.crops.pairs import read_pairs


@pytest.fixture
def list_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side in ("fg", "bg"):
        Path(side).mkdir()
        for name in ("007.JPG", "7.png", "7_2.png", "v.2.png", "a[1].webp", "notes.txt"):
            Path(side, name).touch()

    def read_pair_names(name=None, text=""):
        if name:
            Path(name).write_text(text)
        actual = read_pairs(Path("fg"), Path("bg"), name and Path(name))
        return [(pair.id, None if pair.error else pair.fg.name) for pair in actual]

    return read_pair_names


def test_stems_pair_in_order_and_unpaired_files_are_errors(list_pairs):
    Path("bg/lone.png").touch()
    Path("fg/7_2.bmp").touch()
    assert list_pairs() == [
        ("007", "007.JPG"),
        ("7", "7.png"),
        ("7_2", None),
        ("a[1]", "a[1].webp"),
        ("lone", None),
        ("v.2", "v.2.png"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["007", 7, "v", "../fg/7"]'),
        ("a.json", '{"items": [{"id": "007"}, {"id": 7}, {"id": "v"}, {"id": "../fg/7"}]}'),
        ("a.jsonl", '{"id": "007"}\n{"id": 7}\n"v"\n{"id": "../fg/7"}\n'),
    ],
)
def test_ids_are_neither_patterns_nor_paths(list_pairs, name, text):
    assert list_pairs(name, text) == [
        ("007", "007.JPG"),
        ("7", "7.png"),
        ("v", None),
        ("../fg/7", None),
    ]


def test_a_repeated_id_never_takes_another_photos_crop(list_pairs):
    rows = json.dumps([{"id": 7, "image": image} for image in "abca"])
    assert [name for _, name in list_pairs("a.json", rows)] == ["7.png", "7_2.png", None, "7.png"]


@pytest.mark.parametrize("header", ["id,fg,bg", "ID;FG;BG", "Id\tFg\tBg"])
def test_a_table_gives_paths(list_pairs, tmp_path, header):
    lines = ["007,007.JPG,007.JPG", f"8,{tmp_path}/bg/7.png,7.png", "9,7.png,"]
    text = "\n".join([header, *(line.replace(",", header[2]) for line in lines)])
    assert list_pairs("a.csv", text) == [("007", "007.JPG"), ("8", "7.png"), ("9", None)]


def test_nothing_to_pair_is_an_error(list_pairs):
    with pytest.raises(InputError, match="lists no pairs"):
        list_pairs("a.csv", "id,fg,bg\n")


def test_repeats_do_not_take_other_ids_names():
    assert assign_file_names(["7", "7", "7_2", "007", "a/b", "a_b"]) == [
        "7",
        "7_3",
        "7_2",
        "007",
        "a_b_2",
        "a_b",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_names_are_distinct_and_stay_in_their_directory(seed):
    rng = random.Random(seed)
    ids = ["".join(rng.choices("aA_2./\\\0", k=rng.choice([0, 1, 2, 3, 400]))) for _ in range(200)]
    names = assign_file_names(ids)
    assert len({name.lower() for name in names}) == len(ids)
    assert all(Path(name).name == name and name[0] != "." and len(name) < 230 for name in names)
