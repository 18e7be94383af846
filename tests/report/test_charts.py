import re
from xml.etree import ElementTree

import numpy as np
import pytest

from sgs.report.charts import BIN_COUNT, draw_histogram


def read_points(svg, css_class):
    path = ElementTree.fromstring(svg).find(f".//*[@class='{css_class}']/{{*}}path")
    return np.array(re.findall(r"(-?[\d.]+) (-?[\d.]+)", path.get("d")), dtype=float)


@pytest.mark.parametrize(
    ("scores", "threshold"),
    [
        ([1, 2], 1.5),
        ([1, 2], 1e30),
        ([1, 2], 1.7e308),
        ([-1e308, 1e308], 0),
        ([3 * 0.1] * 2, 0.3),  # They differ in the last bit.
        ([0, 5e-324], 0),
        ([0, 0], 0),
    ],
)
def test_a_histogram_holds_every_row_and_the_threshold_at_any_scale(scores, threshold):
    classes = {"all": np.ones(2, dtype=bool), "first": np.array([True, False])}
    svg = draw_histogram("Title", np.array(scores, dtype=float), classes, "Score", threshold)
    (x, y), (_, first_y) = read_points(svg, "all").T, read_points(svg, "first").T
    # The class of one row has one bin, whose height is 100%.
    area = np.trapezoid(y.max() - y, x) / np.ptp(first_y) / np.ptp(x) * BIN_COUNT
    assert area == pytest.approx(1, rel=1e-3)
    assert x.min() - 0.01 <= read_points(svg, "threshold")[0, 0] <= x.max() + 0.01
