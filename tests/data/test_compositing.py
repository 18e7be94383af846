import numpy as np
import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.data.swaps.compositing import DEGRADATIONS, erase_region, move_subject, paste_subject

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def mask():
    mask = np.zeros((200, 300), bool)
    mask[50:200, 100:160] = True
    return mask


def test_paste_keeps_the_subject_in_place_and_replaces_the_rest(mask):
    image, box = paste_subject(
        Image.new("RGB", (300, 200), RED), mask, Image.new("RGB", (31, 90), BLUE), 0
    )
    assert box == (100, 50, 160, 200)
    np.testing.assert_array_equal(image, np.where(mask[..., None], RED, BLUE))


def test_paste_refuses_an_empty_mask_or_one_of_another_size(mask):
    photo = Image.new("RGB", (300, 200))
    for invalid_mask in (mask & False, mask.T):
        with pytest.raises(InputError, match="mask"):
            paste_subject(photo, invalid_mask, photo)


def test_a_moved_subject_keeps_its_pixels_and_the_side_that_the_frame_cuts(mask):
    photo = Image.fromarray(np.where(mask[..., None], RED, BLUE).astype(np.uint8))
    image, moved = move_subject(photo, mask, 0.5, (1, 0))
    assert Image.fromarray(moved).getbbox() == (270, 125, 300, 200)
    assert (np.asarray(image)[130:, 273:297] == RED).all()
    mask[:50, 120] = True
    assert np.array_equal(move_subject(photo, mask, 0.5, (1, 0))[1], mask)


def test_erase_replaces_every_subject_pixel(mask):
    photo = Image.fromarray(np.where(mask[..., None], RED, BLUE).astype(np.uint8))
    assert (np.asarray(erase_region(photo, mask)) == BLUE).all()


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degradations_change_the_photo_but_not_its_shape_or_brightness(name):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 400, 3), np.uint8))
    degraded = DEGRADATIONS[name](photo, 0.5)
    assert (degraded.mode, degraded.width / degraded.height) == ("RGB", 2)
    assert degraded.tobytes() != photo.tobytes()
    assert np.mean(degraded) == pytest.approx(np.mean(photo), abs=2)
