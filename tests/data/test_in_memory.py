import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from sgs import InputError
from sgs.data.images import decode_record_image
from sgs.data.in_memory import build_records

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
CHANNELS_FIRST = torch.from_numpy(PIXELS).permute(2, 0, 1)


def encode_png():
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), "PNG")
    return buffer  # Positioned at its end.


def decode_inputs(images, text=None):
    return [np.asarray(decode_record_image(r).image) for r in build_records(images, text, None)]


@pytest.mark.parametrize(
    "image",
    [
        *(PIXELS, PIXELS / 255, PIXELS.astype("f4"), PIXELS.astype(int), PIXELS.astype("u2") * 257),
        *(PIXELS.transpose(2, 0, 1), np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)])),
        *(CHANNELS_FIRST, (CHANNELS_FIRST / 255).requires_grad_(), CHANNELS_FIRST.bfloat16()),
        *(encode_png(), encode_png().getvalue(), bytearray(encode_png().getvalue())),
    ],
    ids=lambda image: type(image).__name__,
)
def test_every_form_decodes_to_the_same_pixels(image):
    np.testing.assert_array_equal(decode_inputs(image), [PIXELS])
    np.testing.assert_array_equal(decode_inputs(image, ["a", "b"]), [PIXELS] * 2)


def test_batches_and_greyscale_arrays():
    for batch in (np.stack([PIXELS] * 2), torch.stack([CHANNELS_FIRST] * 2)):
        np.testing.assert_array_equal(decode_inputs(batch), [PIXELS] * 2)
    np.testing.assert_array_equal(decode_inputs(PIXELS[..., 0])[0][..., 2], PIXELS[..., 0])


def test_a_frame_is_read_by_column_name_with_any_index():
    frame = pd.DataFrame({"Text": ["a", None], "image": ["x.jpg", "y.jpg"], "id": [7, 9]}, [5, 3])
    records = build_records(frame, None, None)
    assert [(r.id, r.source, r.text) for r in records] == [(7, "x.jpg", "a"), (9, "y.jpg", "")]
    records = build_records(frame.image.to_numpy(), frame.Text, None)
    assert [(r.source, r.text) for r in records] == [("x.jpg", "a"), ("y.jpg", "")]


@pytest.mark.parametrize(
    ("image", "text", "message"),
    [
        (None, None, "not NoneType"),
        (7, None, "not int"),
        ({"image": "a.jpg"}, None, "not dict"),
        ({"a.jpg"}, None, "not set"),
        ([["a.jpg"]], None, "not list"),
        (io.StringIO("a"), None, "not StringIO"),
        ("a.jpg", {"text": "a"}, "not dict"),
        ("a.jpg", pd.DataFrame({"text": ["a"]}), "not DataFrame"),
        (np.zeros((5, 5, 7)), None, r"ndarray of shape \(5, 5, 7\)"),
        (np.zeros((0, 5, 3)), None, "needs 1 to"),
        (torch.zeros(9), None, r"Tensor of shape \(9,\)"),
        (CHANNELS_FIRST / 64 - 2, None, "before any normalization"),
        (np.full((5, 5), 255) + 30.0, None, "expected 0 to 1 or 0 to 255"),
        (PIXELS.astype(int) + 30, None, "expected 0 to 1 or 0 to 255"),
        (PIXELS.astype("u2") * 2, None, "expected 0 to 1 or 0 to 255"),
        (np.full((5, 5), np.nan), None, "from nan to nan"),
        (pd.DataFrame({"photo": ["a.jpg"], "text": ["a"]}), None, "has: photo, text"),
        (pd.DataFrame({"image": ["a.jpg"], "headline": ["a"]}), None, "needs a `text` column"),
        (pd.DataFrame({"image": ["a.jpg"], "text": ["a"]}), "b", "omit `text`"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_other_inputs_raise_input_error(image, text, message):
    with pytest.raises(InputError, match=message):
        build_records(image, text, None)
