import numpy as np
import pytest

from sgs.report.charts import BINS, build_histogram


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
    found = build_histogram(
        np.array(scores, dtype=float), {"all": np.ones(2, dtype=bool)}, threshold
    )
    heights = [float(point.split(",")[1]) for point in found.outlines["all"].split()][1:-1:2]
    assert len(heights) == BINS
    assert sum(heights) * float(found.y_ticks[-1][1]) / 100 == pytest.approx(100, rel=1e-3)
    assert 0 <= found.threshold <= 100
