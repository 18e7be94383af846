import json

import numpy as np
import pytest
from PIL import Image, ImageChops

from hammer.config import TYPES
from sgs.base.errors import InputError
from sgs.config import DataConfig
from sgs.data.coco import AnnotatedImage
from sgs.data.demo import FACES, write_demo
from sgs.data.edits.captions import CaptionSwapper, change_sentiment
from sgs.data.edits.edit_set import write_local_edits
from sgs.data.edits.faces import Face, change_expression, swap_face
from sgs.data.records import read_records

FACE = FACES["astronaut"]


def build_keypoints(face):
    return np.pad(face.points, ((0, 0), (0, 1)), constant_values=2).ravel().tolist()


@pytest.fixture
def annotated_photos(photos, tmp_path):
    """24 photos of a face, whose captions name their photo."""
    small, face = photos["astronaut"].resize((160, 160)), Face(FACE.points * 160 / 512)
    for index in range(24):
        small.save(tmp_path / f"{index}.png")
    return [
        AnnotatedImage(
            tmp_path / f"{n}.png", (f"A woman in photo {n}",), keypoints=(build_keypoints(face),)
        )
        for n in range(24)
    ]


def test_splits_share_no_photo_or_caption_and_have_every_type(annotated_photos, tmp_path):
    counts = write_local_edits(annotated_photos, tmp_path / "out")
    seen_ids = set()
    for split, count in counts.items():
        records = read_records(DataConfig(val_file=[tmp_path / f"out/{split}.json"]))
        split_ids = {record.id for record in records}
        assert len(records) == count
        assert split_ids.isdisjoint(seen_ids)
        seen_ids |= split_ids
        assert {part for r in records for part in r.fake_cls.split("&")} == {"orig", *TYPES}
        for record in records:
            source = record.text.split()[-1]
            assert source in split_ids
            assert (source != record.id) == ("text_swap" in record.fake_cls)
            assert bool(record.box) == ("face" in record.fake_cls)
            assert bool(record.word_positions) == ("text" in record.fake_cls)
    assert len(seen_ids) == len(annotated_photos)


def test_too_few_faces_and_a_used_directory_are_refused(annotated_photos, tmp_path):
    with pytest.raises(InputError, match="Only 3 captioned photos"):
        write_local_edits(annotated_photos[:3], tmp_path / "out")
    with pytest.raises(InputError, match="not empty"):
        write_local_edits(annotated_photos, tmp_path)


@pytest.mark.parametrize("shift", [(0, 0), (-195, -90), (255, 370)])
def test_face_edits_change_the_box_and_nothing_else(photos, shift):
    image, face = photos["astronaut"], Face(FACE.points + shift)
    left, top, right, bottom = face.compute_box(image.size)
    for edited in (
        change_expression(image, face, np.random.default_rng(0)),
        swap_face(image, face, photos["camera"], FACES["camera"]),
    ):
        x0, y0, x1, y1 = ImageChops.difference(image, edited).getbbox()
        assert (x0 >= left, y0 >= top, x1 <= right, y1 <= bottom) == (True,) * 4
        assert (x1 - x0) * (y1 - y0) > 0.6 * (right - left) * (bottom - top)


def test_only_visible_upright_faces_count():
    assert Face.from_keypoints(build_keypoints(FACE)).width == pytest.approx(101, abs=1)
    assert Face.from_keypoints(build_keypoints(FACE.mirror_horizontally(512))) is not None
    assert Face.from_keypoints(build_keypoints(Face(-FACE.points))) is None
    assert Face.from_keypoints([0] * 51) is None
    assert Face.from_keypoints([]) is None


def test_caption_edits_mark_what_changed():
    rng = np.random.default_rng(0)
    for _ in range(30):
        text, (position,) = change_sentiment("An old man reads.", rng)
        words = text.split()
        assert words[:position] + words[position + 1 :] == ["An", "old", "man", "reads."]
        article, sentiment_word, _ = change_sentiment("A happy dog", rng).text.split()
        assert sentiment_word != "happy"
        assert article == ("An" if sentiment_word[0] in "aeiou" else "A")
    swap_caption = CaptionSwapper([["A man reads"], ["The man skis"], ["A cat naps"]])
    assert swap_caption(0, "A man reads", rng) == ("The man skis", [0, 2])


def test_the_demo_has_every_class_and_is_the_same_each_time(tmp_path):
    path = write_demo(tmp_path)
    first = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    records = read_records(DataConfig(val_file=[path]))
    assert {record.fake_cls for record in records} == {"orig", "scene_mismatch", *TYPES}
    for row in json.loads(path.read_text()):
        if row["fake_image_box"]:
            width, height = Image.open(tmp_path / row["image"]).size
            assert row["fake_image_box"][2] <= width
            assert row["fake_image_box"][3] <= height
    write_demo(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == first
