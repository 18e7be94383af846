"""Perturbations, against SciPy, known signals and drawn boxes."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from sgs.base.errors import InputError
from sgs.config import EvalConfig, parse_config
from sgs.config.perturbation import Perturbation
from sgs.data.images import decode_record_image
from sgs.data.perturbations import perturb_image, transform_box, transform_mask
from sgs.data.record import Record

parse_perturbation = Perturbation.model_validate
EXAMPLES = ("jpeg:30", "resize:0.3", "blur:2", "noise:10", "crop:0.6")


def compute_perturbed_pixels(image, text):
    return np.asarray(perturb_image(image, parse_perturbation(text)), float)


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_result_depends_only_on_the_pixels(photos, tmp_path, text):
    image = photos["coffee"].resize((90, 60))
    image.save(tmp_path / "first.png")
    image.save(tmp_path / "second.bmp")
    sources = str(tmp_path / "first.png"), (tmp_path / "second.bmp").read_bytes(), image
    original = np.array(image)
    record = Record(0, "image", image, perturbation=parse_perturbation(text))
    first, *others = (decode_record_image(replace(record, source=s)).image for s in sources)
    assert (first.size, first.mode) == (image.size, "RGB")
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(first, original) and np.array_equal(image, original)


@pytest.mark.parametrize("text", [*EXAMPLES, "resize:0.01", "crop:0.01", "blur:100", "jpeg:1"])
@pytest.mark.parametrize("size", [(1, 1), (65_500, 1), (2, 300)])
def test_extreme_sizes_are_preserved(size, text):
    assert perturb_image(Image.new("RGB", size), parse_perturbation(text)).size == size


def test_a_side_over_the_jpeg_limit_is_an_input_error():
    with pytest.raises(InputError, match="65,500 pixels"):
        perturb_image(Image.new("RGB", (65_501, 1)), parse_perturbation("jpeg:30"))


@pytest.mark.parametrize("text", ["resize:1", "blur:0", "noise:0", "crop:1"])
def test_the_weakest_strength_changes_nothing(photos, text):
    assert np.array_equal(compute_perturbed_pixels(photos["rocket"], text), photos["rocket"])


def test_jpeg_equals_a_file_saved_at_that_quality(photos):
    photos["coffee"].save(buffer := io.BytesIO(), "JPEG", quality=30)
    assert np.array_equal(compute_perturbed_pixels(photos["coffee"], "jpeg:30"), Image.open(buffer))


def test_blur_matches_scipy_s_gaussian_filter(photos):
    actual, pixels = compute_perturbed_pixels(photos["coffee"], "blur:2"), photos["coffee"]
    errors = {
        sigma: abs(ndimage.gaussian_filter(np.asarray(pixels, float), (sigma, sigma, 0)) - actual)
        for sigma in (1.7, 2, 2.3)
    }
    assert min(errors, key=lambda sigma: errors[sigma].mean()) == 2 and errors[2].mean() < 0.5


def test_resize_removes_only_detail_above_the_reduced_nyquist_frequency():
    def compute_gain(period):
        wave = np.tile(128 + 100 * np.sin(2 * np.pi * np.arange(256) / period), (8, 1))
        image = Image.fromarray(wave.round().astype(np.uint8)).convert("RGB")
        return compute_perturbed_pixels(image, "resize:0.25").std() / wave.std()

    assert compute_gain(4) < 0.1 and compute_gain(32) > 0.95


def test_noise_has_the_given_sigma_and_differs_between_images():
    first, second = (
        compute_perturbed_pixels(Image.new("RGB", (200, 200), (level,) * 3), "noise:10") - level
        for level in (120, 130)
    )
    assert (first.mean(), first.std()) == pytest.approx((0, 10), abs=0.1)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_boxes_and_masks_follow_the_pixels_under_crop():
    random, size, outcomes = np.random.default_rng(0), (160, 100), set()
    for _ in range(100):
        share = round(random.uniform(0.4, 1), 2)
        left, top, width, height = random.integers([1, 0, 20, 20], [110, 60, 50, 40]).tolist()
        box, mask = (left, top, left + width, top + height), np.zeros(size[::-1], bool)
        mask[top : top + height, left : left + width] = True
        image, perturbation = (
            Image.fromarray(mask).convert("RGB"),
            parse_perturbation(f"crop:{share}"),
        )
        drawn = np.asarray(perturb_image(image, perturbation))[..., 0] > 127
        assert (transform_mask(mask, perturbation) != drawn).mean() < 0.01
        visible_share = drawn.sum() * share**2 / mask.sum()
        transformed = transform_box(box, size, perturbation)
        outcomes.add(transformed is None)
        if transformed is None:
            assert visible_share < 0.55
        else:
            assert visible_share > 0.45 and transformed[0] >= 1
            assert transformed == pytest.approx(Image.fromarray(drawn).getbbox(), abs=1.01)
    assert outcomes == {True, False}


@pytest.mark.parametrize("box", [None, ()])
def test_absent_boxes_stay_absent(box):
    assert transform_box(box, (10, 10), parse_perturbation("crop:0.5")) == box


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jpg:30", "one of jpeg, resize, blur, noise, crop"),
        ("{jpeg: 30}", "with no space"),
        ("30", "KIND:STRENGTH"),
        ("jpeg", "quality, an integer from 1 to 100"),
        ("jpeg:0.3", "an integer"),
        ("jpeg:30.5", "an integer"),
        ("resize:50", "from 0.01 to 1"),
        ("blur:nan", "sigma in pixels"),
        ("noise:-1", "from 0 to 255"),
    ],
)
def test_an_invalid_value_is_explained(text, message):
    with pytest.raises(InputError, match=f"perturb: .*{message}"):
        parse_config(EvalConfig, {}, [f"perturb={text}"])


def test_a_config_is_exported_in_canonical_form():
    config = parse_config(EvalConfig, {}, ["perturb=Crop:.50"])
    exported = config.model_dump(mode="json")
    assert exported["perturb"] == "crop:0.5" and parse_config(EvalConfig, exported) == config
    assert "perturb" not in EvalConfig().model_dump()
