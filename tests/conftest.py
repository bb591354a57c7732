import jax
import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture
def x64():
    """Double precision for the array functions, which follow the caller's setting."""
    with jax.enable_x64(True):
        yield
