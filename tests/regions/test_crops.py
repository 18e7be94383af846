import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from sgs.regions.crops import cut_crops, dilate_mask, merge_largest_masks

# Half the width of each row of OpenCV's MORPH_ELLIPSE kernels, from the middle row outwards.
ELLIPSES = {0: [0], 1: [1, 0], 2: [2, 2, 0], 3: [3, 3, 2, 0], 5: [5, 5, 5, 4, 3, 0]}


def build_kernel(radius):
    offsets = np.abs(np.arange(-radius, radius + 1))
    return offsets[None] <= np.array(ELLIPSES[radius])[offsets, None]


@pytest.mark.parametrize("radius", ELLIPSES)
@pytest.mark.parametrize("shape", [(30, 41), (2, 9), (1, 1)])
def test_dilation_equals_scipy(radius, shape):
    mask = np.random.default_rng(radius).random(shape) < 0.03
    mask[0, 0] = True
    assert (dilate_mask(mask, radius) == ndimage.binary_dilation(mask, build_kernel(radius))).all()


@pytest.mark.parametrize("seed", range(5))
def test_crops_follow_the_released_rules(seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(1, 256, (40, 60, 3), dtype=np.uint8)
    mask = np.zeros((40, 60), dtype=bool)
    mask[seed:25, 20:50] = random.random((25 - seed, 30)) < 0.05
    closed = ndimage.binary_erosion(
        ndimage.binary_dilation(mask, build_kernel(1)), build_kernel(1), border_value=1
    )
    dilated = ndimage.binary_dilation(closed, build_kernel(2))
    fg, bg = cut_crops(Image.fromarray(pixels), mask)
    (extent,) = ndimage.find_objects(dilated.astype(int))
    assert np.array_equal(fg, (pixels * dilated[..., None])[extent])
    assert np.array_equal(bg, pixels * ~dilated[..., None])


def test_no_subject_gives_the_centre_square():
    fg, bg = cut_crops(Image.new("RGB", (200, 100), "white"), None)
    assert fg.size == (60, 60)
    assert bg.point(lambda value: 255 - value).getbbox() == (70, 20, 130, 80)


def test_the_largest_masks_are_merged():
    people = [np.arange(100).reshape(10, 10) // size == 1 for size in (2, 30, 5, 10)]
    assert merge_largest_masks(people, 2, 0).sum() == 40
    assert merge_largest_masks(people, 9, 0.05).sum() == 45
    assert merge_largest_masks(people, 9, 0.5) is None
