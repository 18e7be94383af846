import json
import struct
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.data.crops.files import ImageDirectory
from sgs.data.images import (
    decode_image,
    decode_record_image,
    identify_image,
    list_images,
    read_image_size,
)
from sgs.data.record import Record
from sgs.data.swaps.sources import list_directory_sources


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[(mode, "a.png") for mode in ("L", "LA", "P", "RGBA", "I;16")],
        *[("CMYK", "a.JPG"), ("RGB", "a.webp"), ("I;16", "a.tif"), ("RGB", "no-suffix.txt")],
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, photos, mode, name):
    grey = photos["camera"].convert("L")
    sixteen_bit = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    saved = sixteen_bit if mode == "I;16" else grey.convert(mode)
    saved.save(tmp_path / name, format="PNG" if name.endswith("txt") else None, quality=95)
    difference = np.asarray(decode_image(tmp_path / name).image) - np.float32(photos["camera"])
    assert np.abs(difference).mean() < 2


def test_exif_orientation_is_applied_only_if_requested(tmp_path, photos):
    exif = Image.Exif()
    exif[274] = 6
    photos["coffee"].save(tmp_path / "a.jpg", exif=exif)
    assert decode_image(tmp_path / "a.jpg").image.size == (400, 600)
    assert decode_image(tmp_path / "a.jpg", applies_orientation=False).image.size == (600, 400)


@pytest.mark.parametrize("load_truncated", [False, True])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_truncated_jpeg_is_detected_in_every_thread(
    tmp_path, photos, monkeypatch, load_truncated, progressive
):
    photos["coffee"].save(complete_path := tmp_path / "a.jpg", progressive=progressive)
    (path := tmp_path / "b.jpg").write_bytes(complete_path.read_bytes()[:20_000])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    expected = Image.open(path).tobytes()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", load_truncated)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        decoded = list(
            pool.map(partial(decode_image, allow_truncated=True), [path, complete_path] * 20)
        )
    assert [photo.truncated for photo in decoded] == [True, False] * 20
    assert decoded[0].image.tobytes() == expected
    assert (load_truncated, filters) == (ImageFile.LOAD_TRUNCATED_IMAGES, warnings.filters)
    with pytest.raises(InputError, match="truncated"):
        decode_image(path)


@pytest.mark.parametrize("suffix", ["png", "bmp", "gif", "ppm", "webp", "tif"])
def test_other_formats_ignore_load_truncated_images(tmp_path, photos, monkeypatch, suffix):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    photos["coffee"].save(path := tmp_path / f"a.{suffix}")
    assert decode_image(path).image.size == (600, 400)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match="Cannot read"):
        decode_image(path)


@pytest.mark.parametrize(
    ("dtype", "full_scale"),
    [("f4", 1), ("f4", 255), ("f4", 65535), ("u2", 1023), ("u2", 4095), ("u2", 255)]
    + [("i4", scale) for scale in (255, 4095, 65535, 2**31 - 1)],
)
def test_high_bit_depths_are_scaled(tmp_path, photos, dtype, full_scale):
    expected = np.asarray(photos["camera"])[..., 0]
    Image.fromarray((expected / 255 * full_scale).astype(dtype)).save(tmp_path / "a.tif")
    decoded = np.asarray(decode_image(tmp_path / "a.tif").image)[..., 0]
    assert np.abs(decoded.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "samples"),
    [
        ("f4", [-1, 1]),
        ("f4", [0, 5]),
        ("f4", [0, np.nan]),
        ("i4", [-9, 99]),
        ("u2", [0, 9000]),
        ("f4", [30, 285]),
    ],
)
def test_an_ambiguous_range_is_an_error(dtype, samples):
    with pytest.raises(InputError, match="range is ambiguous"):
        decode_image(Image.fromarray(np.array([samples], dtype)))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_pixels_under_zero_alpha_are_hidden_except_in_dgm4(tmp_path, mode):
    image = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    image.putpixel((1, 0), (90, 90, 90, 255))
    image.convert(mode).save(path := tmp_path / "a.png")
    for dataset, expected in (("custom", 255), ("dgm4", 0)):
        decoded = decode_record_image(Record(0, "", str(path), dataset=dataset)).image
        assert np.asarray(decoded)[0].tolist() == [[expected] * 3, [90] * 3]


@pytest.mark.parametrize(("tag", "tag_type", "value"), [(282, 2, b"72\0\0"), (305, 11, b"\0\0 A")])
def test_a_tag_of_the_wrong_type_does_not_affect_the_orientation(
    tmp_path, photos, tag, tag_type, value
):
    entries = struct.pack("<HHII", 274, 3, 1, 6)
    entries += struct.pack("<HHI", tag, tag_type, 3 if tag_type == 2 else 1) + value
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    photos["coffee"].save(tmp_path / "a.jpg", exif=exif)
    assert decode_image(tmp_path / "a.jpg").image.size == (400, 600)


@pytest.mark.parametrize("metadata", [{"exif": b"malformed"}, {"icc_profile": bytes(1_200_000)}])
def test_a_png_with_unreadable_metadata_is_decoded(tmp_path, photos, metadata):
    photos["coffee"].save(tmp_path / "a.png", **metadata)
    assert decode_image(tmp_path / "a.png").image.tobytes() == photos["coffee"].tobytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["avif", "jpg", "png", "tif", "webp", "gif"])
def test_a_damaged_file_decodes_or_raises_input_error(tmp_path, photos, suffix):
    photos["coffee"].resize((48, 32)).save(path := tmp_path / f"a.{suffix}")
    original, random, failure_count = np.fromfile(path, "u1"), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = original.copy()
        damaged[random.integers(min(400, len(damaged)), size=4)] = random.integers(256, size=4)
        damaged.tofile(path)
        try:
            assert decode_image(path).image.mode == "RGB"
        except InputError:
            failure_count += 1
    assert failure_count > 0


def test_a_closed_image_is_an_input_error(tmp_path, photos):
    photos["coffee"].save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as unloaded:
        pass
    (closed := photos["coffee"].copy()).close()
    for image in (unloaded, closed):
        assert identify_image(image).sha256 is None
        with pytest.raises(InputError, match="closed"):
            decode_image(image)


def test_list_images_accepts_any_suffix(tmp_path, photos, capsys):
    for name in ("a.jfif", "b.JIF", "c", "d.2024"):
        photos["coffee"].save(tmp_path / name, "JPEG")
    pillow_heif.from_pillow(photos["coffee"]).save(tmp_path / "e.heic", quality=80)
    for name in ("LICENSE", "notes.txt"):
        (tmp_path / name).write_text("text")
    paths = list_images(tmp_path)
    assert [path.name for path in paths] == ["a.jfif", "b.JIF", "c", "d.2024", "e.heic"]
    assert "Skipped 2 files" in capsys.readouterr().err
    for path in paths:
        assert (
            np.abs(np.asarray(decode_image(path).image) - np.float32(photos["coffee"])).mean() < 6
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"<html>", "not an image"), (b"P5 12000 12000 255 ", "over the limit")],
)
def test_an_unreadable_file_raises_with_the_cause(tmp_path, content, message):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=message):
        decode_image(tmp_path / "a.jpg")


@pytest.mark.slow
def test_every_directory_reader_skips_hidden_files(tmp_path, tiny, capsys, monkeypatch):
    directory = tmp_path / ".hidden but asked for"
    expected_names = ["a.JPG", "album.png/b.c.png"]
    for name in (
        *expected_names,
        "._a.jpg",
        "album.png/._b.png",
        ".git/c.png",
        "x/.cache/y/d.png",
        "e.txt",
    ):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(directory / name, "PNG")
    assert [source.path for source in list_directory_sources(directory)] == [
        directory / name for name in expected_names
    ]
    assert list(ImageDirectory(directory, nested=True).files) == ["a", "album.png/b.c"]
    assert list(ImageDirectory(directory).files) == ["a"]
    keys = ["--config", "hammer", *(f"{key}={value}" for key, value in tiny.items())]
    assert main(["predict", "--image", str(directory), "--json", *keys]) == 0
    rows = map(json.loads, capsys.readouterr().out.splitlines())
    assert [Path(row["image"]) for row in rows] == [directory / name for name in expected_names]
    monkeypatch.chdir(directory / "x")
    assert list_images(Path("..")) == [Path("..", name) for name in expected_names]
    assert list_images(Path()) == []


def test_samm_decoding_matches_the_original(tmp_path, photos, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    photos["coffee"].save(path := tmp_path / "a.jpg", exif=exif)
    path.write_bytes(path.read_bytes()[:20_000])
    decoded = decode_record_image(Record(0, "", str(path), dataset="samm"))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert decoded.image.tobytes() == Image.open(path).convert("RGB").tobytes()


@pytest.mark.slow
def test_a_truncated_samm_image_is_scored(tmp_path, photos, run_test, tiny):
    photos["coffee"].save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:20_000])
    (tmp_path / "a.json").write_text(json.dumps([{"image": "a.jpg", "text": "A cup"}]))
    run = run_test(val_file=tmp_path / "a.json", dataset="samm", **tiny)
    assert (run.status, run.metrics["rows"]["truncated"]) == (0, 1)


def test_heic_without_its_decoder_names_the_package(tmp_path, photos, monkeypatch):
    pillow_heif.from_pillow(photos["coffee"].resize((64, 64))).save(tmp_path / "a.heic")
    (tmp_path / "b.jpg").write_bytes(b"<html>")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for name, message in (("a.heic", "pip install pillow-heif"), ("b.jpg", "not an image")):
        with pytest.raises(InputError, match=message):
            decode_image(tmp_path / name)


@pytest.mark.parametrize("dataset", ["dgm4", "custom"])
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_header_gives_the_decoded_size_in_every_orientation(tmp_path, suffix, dataset):
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", (8, 6)).save(path := tmp_path / f"a{suffix}", exif=exif)
        record = Record(0, "", str(path), dataset=dataset)
        assert read_image_size(record) == decode_record_image(record).image.size
