"""What the default fit must not depend on. Samples share a shape, so that few programs are compiled."""

import jax
import numpy as np
import pytest

import jaxrbf
from experiments.designs import draw

pytestmark = pytest.mark.usefixtures("x64")
GIVEN = np.array([0.15, 0.2, 0.3, 0.15])
both = pytest.mark.parametrize("bandwidth", ["auto", GIVEN], ids=["automatic", "given"])
seeds = pytest.mark.parametrize("seed", range(3))


def assert_same(values, expected, fit):
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4 * float(fit.scale))


def one_curve(curve, noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(600, 4))
    truth = curve(x[:, 0]) + x[:, 1]
    return x, truth + noise * rng.standard_normal(600), truth


@both
@seeds
def test_the_order_of_rows_and_terms(bandwidth, seed):
    x, y, *_ = draw(("shift20", "correlated", "skewed")[seed], seed)
    rows, terms = np.random.default_rng(seed).permutation(len(y)), [2, 0, 3, 1]
    scale = np.ptp(x, axis=0)
    widths = ["auto"] * 2 if isinstance(bandwidth, str) else [bandwidth * scale, (bandwidth * scale)[terms]]
    fit, other = jaxrbf.backfit(x, y, widths[0]), jaxrbf.backfit(x[rows][:, terms], y[rows], widths[1])
    assert_same(other.components, np.asarray(fit.components)[rows][:, terms], fit)


@both
@pytest.mark.parametrize(
    ("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e6), (8.64e7, 1.7e12), (1e-12, 1e-9)]
)
def test_units_and_offsets(bandwidth, unit, offset):
    x, y, *_ = draw("shift10", 1)
    fit = jaxrbf.backfit(x, y, bandwidth)
    widths = bandwidth if isinstance(bandwidth, str) else unit * bandwidth
    other = jaxrbf.backfit(unit * x + offset, unit * y + offset, widths)
    assert_same((other.fitted - offset) / unit, fit.fitted, fit)
    assert float(other.scale) / unit == pytest.approx(float(fit.scale), rel=1e-4)


@both
@pytest.mark.parametrize("rows", [1, 50])
def test_the_size_of_outliers(bandwidth, rows):
    x, y, *_ = draw("clean", 2)
    fit, other = (
        jaxrbf.backfit(x, np.where(np.arange(500) < rows, size, y), bandwidth) for size in (1e3, 1e300)
    )
    assert_same(other.fitted, fit.fitted, fit)


@both
@seeds
def test_one_wild_x(bandwidth, seed):
    sample = draw("shift10", seed)
    wild = sample.x.copy()
    wild[0, seed] = 1e4
    tame, contaminated = (
        np.linalg.norm((jaxrbf.backfit(x, sample.y, bandwidth).fitted - sample.truth)[1:])
        for x in (sample.x, wild)
    )
    assert contaminated == pytest.approx(tame, rel=0.1)


@both
def test_an_exact_plane_with_one_bad_row(bandwidth):
    x = draw("clean", 0).x
    plane = 3 + x @ [1, -2, 0.5, 0]
    y = plane + 10 * (np.arange(500) == 7)
    fit = jaxrbf.backfit(x, y, bandwidth)
    assert fit.converged
    np.testing.assert_allclose(fit.fitted, plane, atol=1e-8)
    assert np.flatnonzero(np.abs(y - fit.fitted) > 3 * fit.scale).tolist() == [7]


@seeds
@pytest.mark.parametrize(
    "curve",
    [lambda x: np.exp(-(((x - 0.5) / 0.03) ** 2)), lambda x: np.log(x + 0.01) / 4, lambda x: np.abs(x - 0.3)],
    ids=["peak", "steep end", "kink"],
)
@pytest.mark.filterwarnings("ignore:The curve of")
def test_a_sharp_feature_without_noise_is_followed(curve, seed):
    x, y, truth = one_curve(curve, 1e-4, seed)
    model = jaxrbf.AdditiveRegressor().fit(x, y)
    assert np.abs(model.fitted_ - truth).max() < 0.05
    assert model.is_outlier().mean() < 0.01


def test_the_estimator_refines_its_basis_for_a_narrow_peak_and_still_finds_outliers():
    x, y, truth = one_curve(lambda x: np.exp(-(((x - 0.5) / 0.02) ** 2)), 0.01, 0)
    bad = (np.arange(600) < 30) & (np.abs(x[:, 0] - 0.5) > 0.1)
    model = jaxrbf.AdditiveRegressor().fit(x, y + 0.1 * bad)
    assert np.abs(model.fitted_ - truth).max() < 0.04
    assert model.scale_ == pytest.approx(0.01, rel=0.15)
    assert model.is_outlier()[bad].all()
    assert model.is_outlier()[~bad].mean() < 0.01


@pytest.mark.parametrize("shift", [5, -9999])
def test_a_bad_batch_is_not_followed(shift):
    x, y, truth = one_curve(lambda x: np.sin(6 * x), 0.3, 0)
    fit = jaxrbf.backfit(x, y + shift * (np.abs(x[:, 0] - 0.5) < 0.02))
    assert np.abs(fit.fitted - truth).max() < 0.3


@both
@seeds
def test_weights_count_rows(bandwidth, seed):
    x, y, *_ = draw("shift10", seed)
    counts = np.random.default_rng(seed).integers(3, size=500)
    fit = jaxrbf.backfit(x, y, bandwidth, sample_weight=counts)
    repeated = jaxrbf.backfit(x.repeat(counts, axis=0), y.repeat(counts), bandwidth)
    assert_same(repeated.predict(x), fit.fitted, fit)
    np.testing.assert_allclose([repeated.scale, *repeated.bandwidth], [fit.scale, *fit.bandwidth], rtol=1e-5)


def test_the_chosen_smoothness_gives_the_same_fit_when_passed_back():
    x, y, *_ = draw("skewed", 0)
    fit = jaxrbf.backfit(x, y)
    assert fit.warp[2] > 0
    assert_same(jaxrbf.backfit(x, y, fit.bandwidth, degree=fit.degree, warp=fit.warp).fitted, fit.fitted, fit)


def test_curves_bridge_a_gap_and_go_on_straight():
    x, y, _ = one_curve(lambda x: np.sin(3 * x), 0.05, 0)
    fit = jaxrbf.backfit(x, y, sample_weight=np.abs(x[:, 0] - 0.5) > 0.15)
    grid = np.linspace(-1, 2, 301)
    curve = np.asarray(fit.predict_components(np.tile(grid[:, None], 4)))[:, 0]
    assert np.ptp((curve - np.sin(3 * grid))[100:201]) < 0.1
    np.testing.assert_allclose(np.diff(curve[:100], 2), 0, atol=1e-9)
    np.testing.assert_allclose(np.diff(curve[201:], 2), 0, atol=1e-9)


def test_under_jit_and_vmap():
    samples = [draw("shift10", seed) for seed in range(2)]
    fits = jax.jit(jax.vmap(jaxrbf.backfit))(
        np.stack([s.x for s in samples]), np.stack([s.y for s in samples])
    )
    for fitted, sample in zip(fits.fitted, samples, strict=True):
        fit = jaxrbf.backfit(sample.x, sample.y)
        assert_same(fitted, fit.fitted, fit)


def test_a_similar_size_does_not_compile_again(caplog):
    jaxrbf.backfit(*draw("clean", 0, n=500)[:2])
    with jax.log_compiles():
        assert jaxrbf.backfit(*draw("shift10", 1, n=523)[:2]).converged
    assert "Compiling" not in caplog.text
