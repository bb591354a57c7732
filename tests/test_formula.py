import pandas as pd
import pytest

from jaxrbf.data.formula import parse_formula
from jaxrbf.data.resolving import select

DATA = pd.DataFrame([range(6)], columns=["y", "Solar.R", "wind speed", "a-b", "größe", "g"])


@pytest.mark.parametrize(
    ("formula", "covariates", "kinds"),
    [
        ("y ~ Solar.R + größe", ["Solar.R", "größe"], {}),
        ("y~`wind speed`+`a-b`", ["wind speed", "a-b"], {}),
        ("y ~ .", ["Solar.R", "wind speed", "a-b", "größe", "g"], {}),
        ("y ~ . - `a-b` - größe + factor(g)", ["Solar.R", "wind speed", "g"], {"g": "factor"}),
        ("y ~ s(g) + linear( `a-b` )", ["g", "a-b"], {"g": "smooth", "a-b": "linear"}),
        ("Y ~ factor(G)\n + solar.r", ["g", "Solar.R"], {"g": "factor"}),
    ],
)
def test_a_formula_selects_columns(formula, covariates, kinds):
    chosen = select(formula, DATA)
    assert (list(chosen.covariates), chosen.response.name, chosen.kinds) == (covariates, "y", kinds)


@pytest.mark.parametrize(
    ("formula", "meant"),
    [
        ("y ~ g * größe", "g + größe + g:größe"),
        ("y ~ s(G, `a-b`) + Solar.R", "g + `a-b` + g:`a-b` + Solar.R"),
        ("y ~ g*größe + größe * Solar.R + g", "g + größe + g:größe + Solar.R + größe:Solar.R"),
        ("y ~ größe * g + factor(g)", "größe + factor(g) + größe:factor(g)"),
        ("y ~ g * größe - g", "größe + g:größe"),
        ("y ~ g * größe + log(g) - größe:g", "g + größe + log(g)"),
        ("y ~ g + cyclic(g, 2.4e1) + cyclic(g, 'week')", "g + cyclic(g, 24) + cyclic(g, week)"),
        ("y ~ g + random(g) + g:größe", "g + random(g) + g:größe"),
        ("y ~ g:größe + . - `a-b` - `wind speed`", "Solar.R + größe + g + g:größe"),
        ("sqrt( y ) ~ decreasing(log1p(g))", "sqrt(y) ~ decreasing(log1p(g))"),
    ],
)
def test_a_formula_is_written_out(formula, meant):
    chosen = select(formula, DATA)
    assert (chosen.text({}), chosen.kinds) == (meant, None)
    assert select(meant if "~" in meant else f"y ~ {meant}", DATA).terms == chosen.terms


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "does not start with"),
        ("exp(y) ~ g", "does not start with"),
        ("y ~ ", "Cannot read"),
        ("y ~ g +", "Cannot read"),
        ("y ~ g * größe * Solar.R", "two sides"),
        ("y ~ exp(g)", r"at 'exp\(g\)'"),
        ("y ~ te(g, größe, k = 5)", r"write a \* b.*Leave out k"),
        ("y ~ ti(g, größe)", "write a:b"),
        ('y ~ s(g, bs = "cc")', r"cyclic\(x, period\)"),
        ("y ~ s(g, bs='re')", r"random\(g\)"),
        ("y ~ größe + (1 | g)", r"random\(g\)"),
        ("y ~ s(größe, by = g)", r"x \* g"),
        ("y ~ cyclic(g)", "needs a period"),
        ("y ~ cyclic(g, 0)", "needs a period"),
        ("y ~ random(log(g))", r"write random\(g\)"),
        ("y ~ increasing(größe) * g", "undo its order"),
        ("y ~ g:g", "names 'g' twice"),
        ("y ~ g:größe + größe:g", "twice"),
        ("y ~ wind speed", "back quotes"),
        ("y ~ g + linear(g)", "names 'g' twice"),
        ("y ~ y", "names 'y' twice"),
        ("y ~ g + G", "no column 'G'"),
        ("y ~ g - g", "no covariate"),
        ("y ~ Solar", "Did you mean 'Solar.R'"),
        ("y ~ zzz", "The columns are 'y', 'Solar.R'"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        select(formula, DATA)


def test_code_in_a_formula_is_not_run(tmp_path):
    with pytest.raises(ValueError, match="Cannot read"):
        parse_formula(f"y ~ open('{tmp_path / 'made'}', 'w')")
    assert not list(tmp_path.iterdir())


def test_a_dot_leaves_out_saved_row_numbers():
    with pytest.warns(UserWarning, match="no header"):
        X, *_ = select("y ~ .", {"Unnamed: 0": [1], "x": [2], "y": [3]})
    assert list(X) == ["x"]


def test_a_repeated_name_is_refused():
    with pytest.raises(ValueError, match="2 columns are named 'x'"):
        select("y ~ .", pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]))
