"""The summary says in words what the fit found."""

import numpy as np
import pandas as pd
import pytest

import jaxrbf


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.random((600, 4)), columns=list("abcd"))
    return table.assign(flag=rng.integers(2, size=600), e=rng.normal(0, 0.1, 600))


def summary(data, y, covariates="a + b"):
    return jaxrbf.fit(f"y ~ {covariates}", data.assign(y=y)).summary()


def notes(summary):
    return " ".join(text for name, text in summary.lines.items() if name.startswith("Note"))


def test_plain_shapes_are_words_and_lines_have_slopes(data):
    y = 2 * data.a + 4 * (data.b - 0.5) ** 2 + np.sin(9 * data.d) + 0.5 * data.flag + data.e
    found = summary(data, y, "a + b + c + d + flag")
    assert list(found.terms["shape"]) == ["line", "parabola", "no effect", "", "line"]
    assert "e+0" not in found
    assert "robust" in found.lines["R-squared"]
    np.testing.assert_allclose(found.effects["estimate"], [2, 0.5], atol=0.04)
    np.testing.assert_allclose(found.effects["std_error"], 0.1 / np.sqrt([600 / 12, 600 / 4]), rtol=0.2)
    assert not notes(found)


def test_the_share_and_side_of_the_outliers(data):
    y = data.a + data.e.clip(-0.22, 0.22) - (data.index < 60) * (3 + data.c)
    assert summary(data, y).lines["Outliers"] == "60 beyond 3 scales (10% of the rows), all below the fit"


def test_what_drives_the_noise(data):
    line = summary(data, data.a + data.e * 10**data.b).lines["Scale"]
    assert line.endswith("-fold with b)")
    assert "with a" not in line


def test_skew_is_named_with_the_distance_to_the_mean(data):
    y = 1 + data.a + np.exp(8 * data.e)
    model = jaxrbf.fit("y ~ a", data.assign(y=y))
    said = notes(model.summary())
    assert "typical value" in said
    assert "log of the response" in said
    gap = float(said.split("about ")[1].split(" above")[0])
    assert gap == pytest.approx(model.residuals_.mean(), rel=0.3)


def test_a_code_is_named(data):
    y = (data.a + data.e).mask(data.index < 20, -999)
    assert "20 of the flagged rows have y = -999" in notes(summary(data, y))


def test_neighbours_are_named(data):
    batch = data.b.between(0.4, 0.45)
    said = notes(summary(data, data.a + data.e + 5 * batch))
    assert f"{batch.sum()} of the flagged rows are neighbours, with b from 0.40" in said
