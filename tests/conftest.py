import jax
import matplotlib
import pytest

matplotlib.use("Agg")
# The tests spend most of their time compiling, and this halves it.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def x64():
    """Double precision for the array functions, which follow the caller's setting."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def optimised():
    """For a test that runs longer than it compiles."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
