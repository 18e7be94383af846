import numpy as np

from sgs.scoring.head.host_outputs import drop_small_components


def test_components_under_a_tenth_of_the_largest_are_dropped():
    expected = np.zeros((3, 20, 20), bool)  # The last mask stays empty.
    expected[0, :7, :7] = expected[0, 7, 7] = True  # 50 pixels, one of them connected diagonally.
    expected[0, 15, :5] = True
    expected[1, 3, 3] = True  # Each mask has its own largest component.
    masks = expected.copy()
    masks[0, 18, :4] = True
    np.testing.assert_array_equal(drop_small_components(masks), expected)
    assert masks[0, 18, :4].all()
