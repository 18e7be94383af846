import json

import numpy as np
import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.config import DataConfig
from sgs.data.edits.words import LOCATION_WORD_GROUPS, replace_word
from sgs.data.records import read_records
from sgs.data.swaps.sources import SwapSourceImage
from sgs.data.swaps.swap_set import SegmentedSource, SwapSet

MASK = np.zeros((60, 80), bool)
MASK[20:60, 30:50] = True


def create_source(directory, index, caption, mask):
    """Write a flat scene whose red level encodes `index`, with a white subject in `mask`."""
    pixels = np.full((60, 80, 3), (index * 30, 0, 0), np.uint8)
    if mask is not None:
        pixels[mask] = 255
    Image.fromarray(pixels).save(directory / f"{index}.png")
    embedding = np.array([np.cos(index), np.sin(index)], np.float32)
    return SegmentedSource(
        SwapSourceImage(str(index), directory / f"{index}.png", caption), mask, mask, embedding
    )


def read_rows(root, name):
    return json.loads((root / f"DGM4/metadata/{name}.json").read_text())


def get_scene_index(root, row):
    return round(Image.open(root / row["image"]).getpixel((3, 3))[0] / 30)


@pytest.fixture
def root(tmp_path):
    photos = [create_source(tmp_path, 0, "A well-known man's dog, on the beach.", MASK)]
    photos += [create_source(tmp_path, i, f"Scene {i}", None) for i in range(1, 7)]
    SwapSet(photos, [], seed=0).write(tmp_path / "out")
    return tmp_path / "out"


def test_swaps_have_the_subjects_box_and_the_right_captions(root):
    original, swap = read_rows(root, "scene_caption")
    assert (original["fake_cls"], get_scene_index(root, original)) == ("orig", 0)
    assert (swap["fake_cls"], swap["fake_image_box"]) == ("scene_mismatch", [30, 20, 50, 60])
    assert swap["text"] == f"Scene {get_scene_index(root, swap)}"
    assert len(read_rows(root, "test")) == 6


def test_controls_are_authentic_and_the_like_scene_is_the_nearest(root):
    (own_scene_row,), (nearest_scene_row,) = (
        read_rows(root, "control_own_scene"),
        read_rows(root, "control_like_scene"),
    )
    assert (get_scene_index(root, own_scene_row), get_scene_index(root, nearest_scene_row)) == (
        0,
        6,
    )
    assert own_scene_row["fake_cls"] == nearest_scene_row["fake_cls"] == "orig"


def test_word_labels_point_at_the_changed_words(root):
    original_row, *edits = read_rows(root, "text_edits")
    assert original_row["text"] == "A well known mans dog on the beach"
    assert {edit["fake_cls"] for edit in edits} == {"text_attribute", "text_swap"}
    for edit in edits:
        pairs = zip(original_row["text"].split(), edit["text"].split(), strict=False)
        assert edit["fake_text_pos"] == [i for i, (old, new) in enumerate(pairs) if old != new]


def test_every_file_is_readable_as_dgm4(root):
    for path in (root / "DGM4/metadata").iterdir():
        assert {record.dataset for record in read_records(DataConfig(val_file=[path]))} == {"dgm4"}


def test_a_replacement_is_no_synonym_of_any_word():
    for seed in range(100):
        edit = replace_word(
            "Waves at the (Beach), by a road", LOCATION_WORD_GROUPS, np.random.default_rng(seed)
        )
        word = edit.text.split()[edit.positions[0]].strip("(),")
        assert any(
            word in group for group in LOCATION_WORD_GROUPS if not {"beach", "road"} & set(group)
        )
    assert (
        replace_word("Nothing to replace", LOCATION_WORD_GROUPS, np.random.default_rng(0)) is None
    )


@pytest.mark.parametrize(("mask", "message"), [(None, "has a subject"), (MASK, "no other scene")])
def test_too_few_photos_are_refused(tmp_path, mask, message):
    with pytest.raises(InputError, match=message):
        SwapSet([create_source(tmp_path, 0, "", mask)], [], seed=0)


@pytest.mark.slow
def test_the_command_on_a_users_photos(tmp_path, photos, capsys):
    for name, photo in photos.items():
        photo.save(tmp_path / f"{name}.jpg")
    (tmp_path / "broken.jpg").write_text("not a photo")
    lines = [f"{name}.jpg,A man in a field" for name in (*photos, "broken")]
    (tmp_path / "mine.csv").write_text("\n".join(["image,text", *lines]))
    command = [
        "swap_scenes",
        "--data",
        str(tmp_path / "mine.csv"),
        "--out_dir",
        str(tmp_path / "out"),
    ]
    assert main(command) == 1
    assert "broken.jpg" in capsys.readouterr().err
    sources = {row["source"] for row in read_rows(tmp_path / "out", "test")}
    assert sources == {"astronaut.jpg", "camera.jpg"}
    assert main(command) == 2
    assert "exists already" in capsys.readouterr().err
