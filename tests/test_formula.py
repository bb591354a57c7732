import pandas as pd
import pytest

from jaxrbf.data.formula import parse_formula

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
    X, y, forced = parse_formula(formula).select(DATA)
    assert (list(X), y.name, forced) == (covariates, "y", kinds)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "does not start with"),
        ("log(y) ~ g", "does not start with"),
        ("y ~ ", "Cannot read"),
        ("y ~ g +", "Cannot read"),
        ("y ~ g * größe", "Cannot read"),
        ("y ~ log(g)", r"at 'log\(g\)'"),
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
        parse_formula(formula).select(DATA)


def test_code_in_a_formula_is_not_run(tmp_path):
    with pytest.raises(ValueError, match="Cannot read"):
        parse_formula(f"y ~ open('{tmp_path / 'made'}', 'w')")
    assert not list(tmp_path.iterdir())


def test_a_dot_leaves_out_saved_row_numbers():
    with pytest.warns(UserWarning, match="no header"):
        X, _, _ = parse_formula("y ~ .").select({"Unnamed: 0": [1], "x": [2], "y": [3]})
    assert list(X) == ["x"]


def test_a_repeated_name_is_refused():
    with pytest.raises(ValueError, match="2 columns are named 'x'"):
        parse_formula("y ~ .").select(pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]))
