import numpy as np
import pytest

import jaxrbf
from experiments.designs import MAIN, draw

pytestmark = pytest.mark.usefixtures("x64")


def assert_precisions_agree(x, y):
    bandwidth = 0.15 * np.ptp(x, axis=0)
    double, single = (jaxrbf.backfit(x, y, bandwidth, dtype=dtype) for dtype in ("float64", "float32"))
    assert single.fitted.dtype == np.float32
    assert single.converged
    np.testing.assert_allclose(single.components, double.components, rtol=0, atol=1e-2 * float(double.scale))


@pytest.mark.parametrize("design", MAIN)
def test_float32_agrees_with_float64(design):
    sample = draw(design, 0)
    assert_precisions_agree(sample.x[:, :4], sample.y)


def test_timestamps_and_offsets_cost_no_precision():
    x, y, *_ = draw("shift10", 0)
    x[:, 0] = 1.7e12 + 1000 * np.argsort(np.argsort(x[:, 0]))
    assert_precisions_agree(x, y + 1e9)
