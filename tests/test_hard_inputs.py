"""Inputs that have broken other kernel estimators, under default settings."""

import functools

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

import jaxcde as cde
from jaxcde.estimators.default import default

pytestmark = pytest.mark.study("local_polynomial", "ensemble")
ESTIMATORS = ["double_kernel", "quantile_copula", "local_polynomial", "ensemble", "default"]
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
X, Y = ref.data(200)
TEST_X, TEST_Y = ref.data(2000, seed=1)
RNG = functools.partial(np.random.default_rng, 5)


def build(name):
    return default if name == "default" else getattr(cde, name)


def fit(name, x, y, **options):
    return cde.fit(x, y, build(name), **options)


def log_pdf(model, x=TEST_X, y=TEST_Y):
    return np.asarray(cde.log_pdf(model, x, y), float)


def score(model, x=TEST_X, y=TEST_Y):
    return -np.maximum(log_pdf(model, x, y), -20).mean()


@functools.cache
def clean(name):
    return fit(name, X, Y)


DAMAGED = {
    "rounded": (X, Y.round()),
    "half rounded": (X, np.where(np.arange(200) % 2, Y.round(), Y)),
    "both rounded": ((2 * X).round() / 2, Y.round()),
    "one y of a million": (X, np.r_[1e6, Y[1:]]),
    "one x of a million": (np.r_[1e6, X[1:]], Y),
    "contaminated": (X, np.r_[RNG().normal(0, 100, 4), Y[4:]]),
    "one row nudged": (X, np.r_[Y[0] + 1e-3, Y[1:]]),
}


@every_estimator
@pytest.mark.parametrize("damage", DAMAGED)
@pytest.mark.optimised("default", "ensemble")
@pytest.mark.study("default", "quantile_copula")
def test_a_damaged_copy_scores_like_the_clean_sample(name, damage):
    allowed = 1e-3 if "nudged" in damage else 0.05
    assert abs(score(fit(name, *DAMAGED[damage])) - score(clean(name))) < allowed


@every_estimator
@pytest.mark.optimised("default", "ensemble")
@pytest.mark.study("default")
def test_copies_do_not_shrink_the_bandwidths(name):
    x, y = (np.tile(values[:100], 2) for values in (X, Y))
    once = fit(
        name,
        *(np.r_[values[:100], np.full(100, np.nan)] for values in (X, Y)),
        weights=np.arange(200) < 100,
    )
    assert abs(score(fit(name, x, y)) - score(once)) < 0.02


@every_estimator
@pytest.mark.optimised("default", "ensemble")
@pytest.mark.study("default", "quantile_copula")
def test_an_atom_leaves_the_continuous_part_well_fitted(name):
    kept = np.arange(200) % 5 == 0
    model = fit(name, X, np.where(kept, Y + 6, 0))
    alone = fit(name, X, Y + 6, weights=kept)
    assert score(model, y=TEST_Y + 6) - np.log(5) < score(alone, y=TEST_Y + 6) + 0.2


@every_estimator
@pytest.mark.optimised("default", "ensemble")
def test_cauchy_noise_leaves_the_bulk_well_fitted(name):
    noise = RNG().standard_cauchy(2200)
    bulk = np.where(abs(noise[200:]) < 3, noise[200:], 0)
    truth = np.log(np.pi * (1 + bulk**2)).mean()
    assert score(fit(name, X, X + noise[:200]), y=TEST_X + bulk) < truth + 0.25


@every_estimator
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.optimised("default", "ensemble")
def test_units_offsets_and_row_order_change_nothing(name, seed):
    rng = np.random.default_rng(seed)
    (a, b), order = 10.0 ** rng.choice([-6, -1, 6], 2), rng.permutation(200)
    c, d = 1.7e9 * a, rng.choice([0, 1e9]) * b
    y = Y.round(1)  # With ties.
    moved = fit(name, (a * X + c)[order], (b * y + d)[order])
    found = log_pdf(moved, a * TEST_X + c, b * TEST_Y + d) + np.log(b)
    assert np.median(abs(found - log_pdf(fit(name, X, y)))) < 2e-3


def test_an_answer_that_float32_cannot_hold_names_x64():
    with pytest.raises(ValueError, match="x64"):
        cde.quantile(cde.double_kernel(X, Y + 1.7e9), 0, 0.5)


@every_estimator
@pytest.mark.study("default", "quantile_copula")
def test_zero_weights_delete_rows_and_scale_means_nothing(name):
    weights = np.r_[RNG().uniform(0.5, 2, 150), np.zeros(50)]
    x, y = np.r_[X[:150], np.full(50, np.nan)], np.r_[Y[:150], np.full(25, np.inf), Y[:25]]
    padded, short = (
        fit(name, x, y, weights=1000 * weights),
        build(name)(X[:150], Y[:150], weights=weights[:150]),
    )
    start = build(name)(x, y, weights=weights)
    atol = 1e-6 * (name == "default")  # Its shape starts at logarithms near 0.
    jax.tree.map(
        functools.partial(assert_allclose, rtol=1e-5, atol=atol), start.bandwidths, short.bandwidths
    )
    short = short.replace(params=padded.params)
    assert_allclose(log_pdf(padded), log_pdf(short), atol=2e-3)
    assert_allclose(
        cde.loo_loss(short.params, short), cde.loo_loss(padded.params, padded), rtol=1e-5
    )


def test_integers_lists_and_read_only_arrays():
    x, y = (X * 20 + 100).astype(np.uint8), (Y * 1000).astype(np.int64) + 2**40
    x.flags.writeable = y.flags.writeable = False
    expected = cde.pdf(cde.double_kernel(x * 1.0, y * 1.0), x * 1.0, y * 1.0)
    assert_array_equal(cde.pdf(cde.double_kernel(x, y.tolist()), x.tolist(), y), expected)
    flags = cde.double_kernel(X > 0, Y), cde.double_kernel(1.0 * (X > 0), Y)
    assert cde.pdf(flags[0], True, 0) == cde.pdf(flags[1], 1, 0)


@every_estimator
@pytest.mark.optimised("default", "ensemble")
@pytest.mark.study("default", "quantile_copula")
def test_degenerate_covariates(name):
    noise = RNG().normal(size=2200)
    for extra, test_extra in [(0 * X, 0 * TEST_X), (noise[:200], noise[200:]), (2 * X, 2 * TEST_X)]:
        found = score(fit(name, np.c_[X, extra], Y), np.c_[TEST_X, test_extra])
        assert found < score(clean(name)) + 0.04


@every_estimator
@pytest.mark.filterwarnings("ignore:A bandwidth shrank")
def test_y_equal_to_x_stays_finite(name):
    assert np.isfinite(log_pdf(fit(name, X, X))).all()


@pytest.mark.parametrize(("n", "d"), [(2, 1), (5, 30)])
@pytest.mark.parametrize("name", ["double_kernel", "ensemble", "default"])
@pytest.mark.study("default")
def test_tiny_samples_give_proper_distributions(name, n, d):
    x, y = ref.data(n, d)
    grid = np.linspace(-60, 60, 12001)
    assert_allclose(cde.pdf(fit(name, x, y), x[0], grid).sum() / 100, 1, atol=1e-3)


@pytest.mark.parametrize("name", ["double_kernel", "quantile_copula", "ensemble", "default"])
@pytest.mark.study("default")
@pytest.mark.optimised("default")
def test_two_thousand_columns(name):
    x, y = ref.data(20, 2000)
    assert np.isfinite(cde.log_pdf(build(name)(x, y), x + 0.1, y)).all()


@every_estimator
@pytest.mark.study("default", "quantile_copula")
def test_no_mass_outside_the_support_and_no_sag_at_it(name):
    y = np.r_[0.1, 1.1, 0.1 + RNG().random(198)]
    model = fit(name, X, y, support=(0.1, 1.1))
    density = np.asarray(cde.pdf(model, TEST_X[:50], [0.099, 0.1, 1.1, 1.101], grid=True)).mean(0)
    assert_allclose(density, [0, 1, 1, 0], rtol=0.25)


def test_a_mode_on_the_bound():
    model = cde.double_kernel(
        X, RNG().exponential(size=200), support=(0, None), bandwidths={"y": 0.4}
    )
    assert cde.modes(model, 0).locations[0] == pytest.approx(0, abs=1e-6)
    assert cde.hdr(model, 0, 0.5).intervals[0, 0] == pytest.approx(0, abs=1e-6)


@every_estimator
def test_periodic_columns(name):
    hours = RNG().uniform(0, 24, 200)
    late = (2 * np.sin(hours * np.pi / 12) + Y - X) % 24
    model = fit(name, hours, late, kinds=cde.periodic(24), y_kind=cde.periodic(24))
    grid = np.linspace(0, 24, 481)
    density = np.asarray(cde.pdf(model, [23.99, 0.01, 48.01], grid, grid=True))
    assert_allclose(density, [density[1]] * 3, atol=5e-3)
    assert_allclose(np.trapezoid(density, grid), 1, atol=1e-3)
    assert_allclose(density[:, 1], density[:, -2], rtol=0.2)
    assert density[0, 0] > 0.25
    if name == "double_kernel":
        assert_allclose(
            cde.cdf(model, 0.01, 12), np.trapezoid(density[1, :241], grid[:241]), atol=1e-3
        )
        assert abs((cde.mean(model, 0) + 12) % 24 - 12) < 0.5
        row = density[1, :-1]
        assert (
            cde.modes(model, 0.01).count
            == ((row > np.roll(row, 1)) & (row > np.roll(row, -1))).sum()
        )


@every_estimator
@pytest.mark.parametrize("kind", ["ordered", "unordered"])
@pytest.mark.study("quantile_copula")
def test_a_discrete_response(name, kind):
    y = 10 * np.digitize(Y, [-1, 0, 1])
    model = build(name)(X, y, y_kind=kind, y_levels=[0, 10, 15, 20, 30])
    chances = np.asarray(cde.pdf(model, [-1.5, 1.5], [0, 10, 15, 20, 30], grid=True))
    assert_allclose(chances.sum(1), 1, rtol=1e-5)
    assert chances.argmax(1).tolist() == [0, 4]
    assert chances[:, 2].min() > 0
    assert_allclose(cde.mean(model, [-1.5, 1.5]), chances @ [0, 10, 15, 20, 30], rtol=1e-5)
    if kind == "ordered":
        assert_allclose(cde.cdf(model, -1.5, 10), chances[0, :2].sum(), rtol=1e-5)
        assert cde.quantile(model, [-1.5, 1.5], 0.5).tolist() == [
            [0, 10, 15, 20, 30][k] for k in (chances.cumsum(1) < 0.5).sum(1)
        ]


@pytest.mark.study
def test_a_discrete_copula_tunes():
    y, test_y = (np.digitize(values, [-1, 0, 1]) for values in (Y, TEST_Y))
    scores = [score(fit(name, X, y, y_kind="ordered"), y=test_y) for name in ESTIMATORS[:2]]
    assert scores[1] < scores[0] + 0.03 < np.log(4) - 0.1


@pytest.mark.parametrize("name", ["double_kernel", "ensemble", "default"])
@pytest.mark.optimised("default", "ensemble")
@pytest.mark.study("default")
def test_fit_finds_the_better_of_two_minima(name):
    x = RNG().uniform(-1, 1, 2200)
    y = np.sin(40 * x) + 0.2 * (np.r_[Y - X, TEST_Y - TEST_X])
    assert score(fit(name, x[:200], y[:200]), x[200:], y[200:]) < 0.6


@pytest.mark.study
def test_many_small_samples_all_converge():
    xs, ys = np.stack([ref.data(50, seed=seed) for seed in range(200)], 1)
    model, report = jax.jit(jax.vmap(lambda x, y: cde.select(cde.double_kernel(x, y))))(xs, ys)
    assert report.converged.all()
    assert not report.at_bound.any()
    h = jax.vmap(lambda m: m.bandwidths["y"])(model)
    assert 0.1 < h.min() < h.max() < 1.5


BAD = {
    "column 1 of x holds 2 missing": lambda: cde.double_kernel(
        np.c_[X, np.r_[np.nan, np.inf, X[2:]]], Y
    ),
    "column 1 of x holds 1 infinite": lambda: cde.fit(np.c_[X, np.r_[np.nan, np.inf, X[2:]]], Y),
    "takes up to 4,000": lambda: cde.fit(*ref.data(5, 4001)),
    "one continuous column": lambda: cde.local_kriging(X, np.c_[X, Y]),
    "positive definite": lambda: cde.kernel_density(np.c_[X, Y], matrix=[[1, 2], [2, 1]]),
    "widths holds 1 ": lambda: cde.kernel_density(X, widths=np.arange(200)),
    r"y holds 1 missing": lambda: cde.fit(X, np.ma.masked_equal(Y, Y[0])),
    r"x holds 1 missing": lambda: cde.double_kernel([None, *X[1:]], Y),
    "y is constant": lambda: cde.fit(X, 0 * Y),
    "0 row": lambda: cde.fit([], []),
    "1 row": lambda: cde.fit([1], [1]),
    "weights holds 1 negative": lambda: cde.fit(X, Y, weights=np.r_[-1, X[1:] ** 2]),
    "fewer than 2 rows": lambda: cde.fit(X, Y, weights=X[0] == X),
    r"weights has shape \(3,\)": lambda: cde.fit(X, Y, weights=[1, 2, 3]),
    r"\(2, 200\) and y has shape \(200,\)": lambda: cde.fit([X, X], Y),
    r"bandwidths\['x'\] has shape \(2,\).*\(1,\)": lambda: cde.double_kernel(
        X, Y, bandwidths={"x": [1, 2]}
    ),
    "must be positive": lambda: cde.double_kernel(X, Y, bandwidths={"y": 0}),
    "keys among": lambda: cde.double_kernel(X, Y, bandwidths={"margin": 1}),
    "outside `support`": lambda: cde.fit(X, Y, support=(0, None)),
    "low < high": lambda: cde.fit(X, Y, support=(9, -9)),
    "kernel='box'": lambda: cde.double_kernel(X, Y, kernel="box"),
    "form='nice'": lambda: cde.double_kernel(X, Y, form="nice"),
    "bandwith is not an option": lambda: cde.double_kernel(X, Y, bandwith=1),
    "one group only": lambda: cde.fit(X, Y, groups=np.zeros(200)),
    "out of the range of float32": lambda: cde.fit(X * 1e60, Y),
    "rounded to float32": lambda: cde.kernel_regression(X, Y + 1.7e9, psi=abs),
    "complex": lambda: cde.fit(X + 1j, Y),
    "limit is 128": lambda: cde.local_polynomial(np.tile(X, (30, 1)).T, Y, degree=2),
    "link must": lambda: cde.local_parametric(X, Y, link=lambda t: t),
    "must be symmetric": lambda: cde.kernels.custom(lambda z: 1 + z),
    r"x has shape \(3,\), but the model has 2": lambda: cde.pdf(
        cde.double_kernel(np.c_[X, X], Y), [1, 2, 3], 0
    ),
    "grid=True": lambda: cde.pdf(cde.double_kernel(X, Y), [1, 2], [1, 2, 3]),
    "between 0 and 1": lambda: cde.quantile(cde.double_kernel(X, Y), 0, 95),
    "is a regression": lambda: cde.pdf(cde.kernel_regression(X, Y), 0, 0),
    "model is a tuple": lambda: cde.pdf((cde.double_kernel(X, Y), None), 0, 0),
    "fixed names": lambda: cde.select(cde.double_kernel(X, Y), fixed=["h"]),
    "cannot be traced": lambda: jax.jit(cde.fit)(X, Y),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
