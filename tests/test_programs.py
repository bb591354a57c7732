from functools import partial

import jax
import numpy as np
import pytest

from jaxrbf.runtime import programs


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Each call stands for a new process, and returns its function and the list of its tracings."""
    monkeypatch.setattr(programs, "_shelf", None)

    def start():
        programs.keep_programs(tmp_path)
        traced = []

        @partial(programs.kept_jit, static_argnames="power")
        def raised(x, power):
            traced.append(power)
            return {"value": x**power}

        return raised, traced

    return start


def test_a_kept_program_is_not_traced_again(restart):
    restart()[0](np.ones(3), 2)
    raised, traced = restart()
    np.testing.assert_array_equal(raised(np.arange(3.0), power=2)["value"], [0, 1, 4])
    assert traced == []


def test_other_settings_shapes_and_precisions_are_other_programs(restart):
    raised, _ = restart()
    raised(np.ones(3), 2)
    np.testing.assert_array_equal(raised(np.arange(3.0), 3)["value"], [0, 1, 8])
    assert raised(np.ones(4), 2)["value"].shape == (4,)
    with jax.enable_x64(True):
        assert raised(np.ones(3), 2)["value"].dtype == np.float64


def test_a_damaged_program_is_replaced(restart, tmp_path):
    restart()[0](np.ones(3), 2)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:-50], whole[:-500] + bytes(8) + whole[-492:]):
        path.write_bytes(damaged)
        raised, traced = restart()
        np.testing.assert_array_equal(raised(np.arange(3.0), 2)["value"], [0, 1, 4])
        assert traced == [2]


def test_derivatives_pass_through(restart):
    raised, _ = restart()
    assert jax.grad(lambda x: raised(x, 2)["value"])(3.0) == 6
