"""A change that is meant to move these renews them: `python -m tests.regenerate stored-fits`."""

import json

import numpy as np
import pytest

from tests.smooth.stored_fits import CASES, PATH, answers

STORED = json.loads(PATH.read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_fit_gives_its_stored_answers(name):
    found = answers(name)
    assert list(found) == list(STORED[name])
    for key, values in STORED[name].items():
        np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=1e-6, err_msg=key)
