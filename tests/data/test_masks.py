import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from sgs.data.masks import pack_masks, unpack_mask


@settings(derandomize=True, deadline=None)
@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=11)))
def test_packed_masks_keep_their_bits_and_have_pillows_box(masks):
    for mask, packed in zip(masks, pack_masks(masks), strict=True):
        if (box := Image.fromarray(mask).getbbox()) is None:
            assert packed is None
        else:
            assert np.array_equal(unpack_mask(packed), mask)
            assert packed.box == tuple(np.divide(box, mask.shape[::-1] * 2))
