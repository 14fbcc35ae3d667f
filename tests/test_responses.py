"""Atoms, counts, bounds and long tails: what `fit` reads from y, and that answers respect it."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcde as cde
from jaxcde import diagnostics
from jaxcde.engine.pytree import same_structure

N, KEY = 400, jax.random.key(0)
rng = np.random.default_rng(3)
ALL_X, ALL_E = rng.normal(size=(2, N + 2000))
X, E, NEW_X, NEW_E = ALL_X[:N], ALL_E[:N], ALL_X[N:], ALL_E[N:]
CLAIMS = rng.gamma(2 * rng.poisson(0.5 * np.exp(ALL_X / 2)), 500)
VISITS = rng.poisson(np.exp(ALL_X / 2))
AT, H = np.array([0.0, 1.0]), {"x": 0.5, "y": 0.4}
ESTIMATORS = {"default": None, "quantile_copula": cde.quantile_copula}
ESTIMATORS |= {
    name: getattr(cde, name) for name in ("double_kernel", "local_polynomial", "ensemble")
}

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
pytestmark = [
    pytest.mark.study("default", "quantile_copula", "local_polynomial", "ensemble"),
    pytest.mark.optimised("default", "ensemble"),
]


def near(h=0.5, x=AT):
    weights = stats.norm.pdf(X, x[:, None], h)
    return weights / weights.sum(1, keepdims=True)


def read(y, **options):
    return repr(cde.double_kernel(X, y, infer=True, **options))


@pytest.mark.parametrize(
    ("y", "found"),
    [
        (E, []),
        (E.round(), []),
        (E + 10, []),
        (np.tile(E[:100], 4), []),
        (np.round(10 * np.exp(E / 2)) + 1, ["from 0 to inf"]),
        (np.round(stats.expon.isf(stats.norm.sf(E)), 1), ["from 0 to inf"]),
        (CLAIMS[:N], ["from 0 to inf", "atom at 0"]),
        (np.minimum(E, 1.5), ["from -inf to 1.5", "atom at 1.5"]),
        (np.clip(E, 0, 1), ["from 0 to 1", "atom at 0, 1"]),
        (VISITS[:N], ["count", "asinh"]),
        (E > 1.5, ["count", "asinh"]),
        (CLAIMS[:N].round(), ["count", "from 0 to inf", "atom at 0", "asinh"]),
        (np.exp(3 * E), ["from 0 to inf", "asinh"]),
    ],
)
def test_what_fit_reads_from_y(y, found):
    lines = [line for line in read(y).splitlines()[1:] if "bandwidth" not in line]
    assert len(lines) == len(found) and all(part in line for part, line in zip(found, lines))


def test_options_override_it_and_constructors_read_nothing():
    assert "atom" not in read(CLAIMS[:N], atoms=())
    assert "bounded" not in read(CLAIMS[:N], support=(None, None))
    assert "count" not in read(VISITS[:N], y_kind="continuous")
    assert "asinh" not in read(np.exp(3 * E), bandwidths={"y": 1})
    assert "atom" not in read(CLAIMS[:N], form="raw") + repr(cde.double_kernel(X, CLAIMS[:N]))
    assert "atom" not in read(np.maximum(E, 0), weights=E > 0)


def test_a_hurdle_follows_its_formula():
    y = np.clip(X + E, 0.1, 2.3)
    given = H | {"atoms": {"x": 0.5, "y": 0}}
    model = cde.double_kernel(X, y, atoms=(2.3, 0.1), bandwidths=given)
    low, high, rest = near() @ (y == 0.1), near() @ (y == 2.3), near() * ((y > 0.1) & (y < 2.3))
    points = np.array([-0.2, 0.1, 0.1 + 1e-7, 1, 2.3, 3])
    pdf = rest @ stats.norm.pdf(points, y[:, None], 0.4)
    pdf[:, 1], pdf[:, 4] = low, high
    cdf = rest @ stats.norm.cdf(points, y[:, None], 0.4)
    cdf += np.outer(low, points >= 0.1) + np.outer(high, points >= 2.3)
    assert_allclose(cde.log_pdf(model, AT, points, grid=True), np.log(pdf), atol=1e-4)
    assert_allclose(cde.mean(model, AT), near() @ y, atol=1e-5)
    table = cde.predict(model, AT)
    assert_allclose(table.pdf(points, grid=True), pdf, 2e-3)
    assert_allclose(table.cdf(points, grid=True), cdf, atol=2e-5)
    assert_allclose(table.pooled([1, 3]).cdf(points), [0.25, 0.75] @ cdf, atol=1e-4)
    levels = [cdf[0, 1] - 0.01, cdf[0, 3], cdf[0, 4] - 0.001]
    assert_allclose(table[0].quantile(levels), [0.1, 1, 2.3], atol=1e-4)
    assert table[0].quantile(levels)[::2].tolist() == np.float32([0.1, 2.3]).tolist()
    assert_array_equal(table[0].hdr(low[0] - 0.01, 2).intervals[0], np.float32([0.1, 0.1]))

    grid = np.linspace(-3, 6, 90001)
    steps = np.asarray(table[0].cdf(grid), float)
    assert_allclose(diagnostics.crps(model, 0, 1), ((steps - (grid >= 1)) ** 2).sum() / 1e4, 1e-3)
    shortfall = grid[np.searchsorted(steps, (np.arange(1e4) + 0.5) / 1e4)].reshape(10, -1).mean(1)
    assert_allclose(table[0].expected_shortfall(0.1), shortfall[1:].mean(), atol=1e-3)
    assert_allclose(table[0].expected_shortfall(0.3, "lower"), shortfall[:3].mean(), atol=1e-3)


def test_counts_follow_their_formula():
    y, counts = VISITS[:N], np.arange(14)
    model = cde.double_kernel(X, y, y_kind="count", bandwidths=H)
    cdf = near() @ stats.norm.cdf(counts + 0.5, y[:, None], 0.4)
    chances, table = np.diff(cdf, prepend=0), cde.predict(model, AT)
    assert_allclose(cde.pdf(model, AT, counts, grid=True), chances, atol=2e-6)
    assert_allclose(table.pdf(counts, grid=True), chances, atol=2e-5)
    assert_allclose(table.cdf(counts + 0.9, grid=True), cdf, atol=2e-5)
    assert_allclose(table.mean(), chances @ counts, 1e-4)
    assert_allclose(table.pooled().pdf(counts), chances.mean(0), atol=2e-5)
    levels = np.array([0.001, 0.5, 0.9, 0.999])
    assert_array_equal(table.quantile(levels), (cdf[:, None] < levels[:, None]).sum(2))
    assert_array_equal(table.hdr(0.8, 1).intervals[:, 0, 1], (cdf < 0.8).sum(1))
    assert_array_equal(table.modes().locations[:, 0], chances.argmax(1))
    found = cde.log_pdf(model, 0, [-1, 0.5, 500])
    assert found[:2].tolist() == [-np.inf] * 2 and np.isfinite(found[2])


@functools.cache
def claims(name):
    return cde.fit(X, CLAIMS[:N], ESTIMATORS[name])


@every_estimator
def test_zeros_keep_their_chance_and_their_place(name):
    given = cde.predict(claims(name), 0)
    assert_allclose(given.cdf([-1, -1e-9, 0, 1]), [0, 0, 0.607, 0.607], rtol=0.1)
    assert_allclose(given.pdf(0), given.cdf(0), 1e-5)
    assert_allclose(given.mean(), 500, 0.2)
    draws = np.asarray(given.sample(KEY, 2000))
    assert draws.min() == 0 == given.quantile(0.5)
    assert abs(np.mean(draws == 0) - given.pdf(0)) < 0.04


@every_estimator
def test_diagnostics_respect_an_atom(name):
    model, new = claims(name), (NEW_X, CLAIMS[N:])
    assert stats.kstest(diagnostics.pit(model, *new, key=KEY), "uniform").statistic < 0.07
    assert diagnostics.coverage(model, *new) > 0.9
    sets = diagnostics.conformal_set(model, NEW_X[:1000], CLAIMS[N:][:1000], NEW_X[1000:]).intervals
    y = np.float32(CLAIMS[N + 1000 :, None])
    assert abs(((sets[..., 0] <= y) & (y <= sets[..., 1])).any(1).mean() - 0.9) < 0.035
    assert abs(diagnostics.log_score(model) - diagnostics.log_score(model, X, CLAIMS[:N])) < 0.1


@every_estimator
@pytest.mark.study("double_kernel")
def test_nearly_all_zeros(name):
    model = cde.fit(
        X, np.exp(5 + E) * (np.arange(N) % 20 == 0), ESTIMATORS[name], support=(0, None)
    )
    given = cde.predict(model, 0)
    assert given.quantile(0.5) == 0 and abs(given.cdf(0) - 0.95) < 0.025


@every_estimator
@pytest.mark.parametrize("rate", [0.1, 1])
def test_counts_are_near_the_truth(name, rate):
    law = stats.poisson(rate * np.exp(ALL_X / 2))
    y = law.rvs(random_state=0)
    model = cde.fit(X, y[:N], ESTIMATORS[name])
    assert diagnostics.log_score(model, NEW_X, y[N:]) + law.logpmf(y)[N:].mean() < 0.05


@every_estimator
@pytest.mark.parametrize(("slope", "sd"), [(1, 1), (1, 3), (4.6, 1), (1, 8)])
def test_many_orders_of_magnitude(name, slope, sd):
    y = np.exp(slope * ALL_X + sd * ALL_E)
    model, given = cde.fit(X, y[:N], ESTIMATORS[name]), NEW_X[:100]
    given = cde.predict(model, given)
    for answer in (given.mean(), given.variance(), given.modes().locations[:, 0]):
        assert np.isfinite(answer).all()
    assert np.isfinite(given.hdr(0.9).intervals[:, 0]).all() and not given.cdf(-1e-30).any()
    assert abs(np.log(cde.quantile(model, 0, 0.5))) < 0.3 * sd
    if name in ("default", "quantile_copula"):
        truth = stats.lognorm.logpdf(y[N:], sd, scale=np.exp(slope * NEW_X)).mean()
        assert diagnostics.log_score(model, NEW_X, y[N:]) + truth < (0.1 if slope == 1 else 0.2)


def test_far_tails_do_not_swamp_the_spread_on_a_steep_scale():
    at = np.array([-1.0, 0, 1])
    model = cde.fit(X, np.exp(X + 2 * E), ESTIMATORS["default"])
    ratios = cde.variance(model, at) ** 0.5 / stats.lognorm.std(2, scale=np.exp(at))
    assert (abs(np.log(ratios)) < np.log(3)).all()


@pytest.mark.study
def test_the_copula_has_no_holes_in_a_long_tail():
    y = np.exp(ALL_X + 2 * ALL_E)
    model = cde.fit(X, y[:N], cde.quantile_copula)
    truth = stats.lognorm.logpdf(y[N:], 2, scale=np.exp(NEW_X)).mean()
    assert diagnostics.log_score(model, NEW_X, y[N:]) + truth < 0.1
    assert cde.pdf(model, NEW_X, y[N:]).all()
    counts = np.asarray(cde.modes(model, np.linspace(-1, 1, 5)).count)
    assert np.median(counts) == 1 and counts.max() <= 2  # The flat top may have a second bump.


@pytest.mark.study
def test_noise_a_thousandth_of_the_range():
    model = cde.fit(X, X + 0.001 * E)
    assert_allclose(cde.variance(model, [-2, -1, 0, 1, 2]) ** 0.5, 0.001, 0.2)
    truth = stats.norm.logpdf(0.001 * NEW_E, 0, 0.001).mean()
    assert diagnostics.log_score(model, NEW_X, NEW_X + 0.001 * NEW_E) + truth < 0.07


@pytest.mark.study
@pytest.mark.parametrize("name", ["quantile_copula", "local_polynomial"])
def test_kernels_too_narrow_for_any_table_still_have_a_mean(name):
    x, y = np.zeros(6000), np.random.default_rng(0).normal(size=6000)
    h = {"y": 1e-4, "margin": 1e-6} if name == "quantile_copula" else {"y": 1e-6}
    assert abs(cde.mean(getattr(cde, name)(x, y, bandwidths=h), 0) - y.mean()) < 0.02


@pytest.mark.parametrize("law", [stats.expon(), stats.halfnorm(), stats.beta(1, 3)])
def test_a_density_does_not_sag_at_a_bound(law):
    x, (_, high) = law.ppf((np.arange(N) + 0.5) / N), law.support()
    model, grid = cde.kernel_density(x, support=(0, high)), np.linspace(0, 10, 10001)
    density = np.asarray(cde.pdf(model, grid))
    assert_allclose(density[0], law.pdf(0), 0.06)
    assert_allclose(cde.cdf(model, [0.5, 10]), [np.trapezoid(density[:501]) / 1e3, 1], 1e-4)


KINDS = {
    "atoms": (CLAIMS[:N], {"atoms": [0], "support": (0, None)}),
    "counts": (VISITS[:N], {"y_kind": "count", "atoms": [0]}),
    "wide": (np.exp(6 * E), {"infer": True}),
    "censored": (np.minimum(E, X), {"censored": E > X}),
}


@pytest.mark.parametrize("name", ["double_kernel", "local_kriging", "quantile_copula"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.study("local_kriging")
def test_a_file_holds_the_response_as_it_was_recorded(name, kind, tmp_path):
    y, options = KINDS[kind]
    model = getattr(cde, name)(X, y, **options)
    cde.save(tmp_path / "m", model)
    loaded = cde.load(tmp_path / "m")
    assert same_structure(loaded, model) and repr(loaded) == repr(model)
    assert_allclose(cde.cdf(loaded, X[:2], y[:2]), cde.cdf(model, X[:2], y[:2]), 1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.study("counts", "wide", "censored")
def test_a_traced_model_and_a_draw_match_plain_ones(kind):
    (y, options), weights = KINDS[kind], np.random.default_rng(0).exponential(size=N)
    model = cde.double_kernel(X, y, **options)
    options = options | {"bandwidths": model.bandwidths, "infer": False}

    def ask(y, weights):
        return cde.cdf(cde.double_kernel(X, y, weights=weights, **options), 0.5, 1)

    drawn = cde.bootstrap(KEY, model, lambda m: cde.cdf(m, 0.5, 1), 1, lambda *_: weights)
    assert_allclose([drawn[0], jax.jit(ask)(y, weights)], ask(y, weights), 1e-4)


@pytest.mark.study
@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_is_that_of_deleting_each_row_and_has_its_gradient(kind, x64):
    y, options = KINDS[kind]
    x, y, options = (
        X[:40],
        y[:40],
        {k: v[:40] if k == "censored" else v for k, v in options.items()},
    )
    model, scores = cde.double_kernel(x, y, **options), []
    options |= {"bandwidths": model.bandwidths}
    inner = np.argsort(y)[3:-3:4]  # Without an outer row, the follow-up would end sooner.
    for row in inner:
        without = cde.double_kernel(x, y, weights=np.arange(40) != row, **options)
        flag = {"censored": options["censored"][row, None]} if kind == "censored" else {}
        scores.append(diagnostics.log_score(without, x[row], y[row], **flag))
    assert_allclose(
        cde.loo_loss(model.params, model, robust=False, rows=inner), np.mean(scores), 1e-6
    )

    def moved(step):
        return cde.loo_loss(jax.tree.map(lambda p: p + step, model.params), model)

    assert_allclose(jax.grad(moved)(0.0), (moved(1e-5) - moved(-1e-5)) / 2e-5, 1e-4)


@pytest.mark.study
def test_a_stack_of_hurdles_is_their_average():
    members = [claims("double_kernel"), claims("quantile_copula")]
    both, points = cde.stack(members, [1, 3]), [0, 500, 2000]
    expected = [0.25, 0.75] @ np.array([cde.cdf(member, 0, points) for member in members])
    assert_allclose(cde.predict(both, 0).cdf(points), expected, atol=1e-4)


@pytest.mark.study
@pytest.mark.parametrize("y", [CLAIMS[:N], VISITS[:N]])
def test_a_band_holds_the_chance_of_zero(y):
    band = cde.confidence_band(KEY, cde.fit(X, y, cde.double_kernel), 0, 0)
    assert band.lower < np.exp(-1 if y.dtype.kind == "i" else -0.5) < band.upper < band.lower + 0.35


@pytest.mark.study
@pytest.mark.parametrize("kind", ["atoms", "counts", "wide"])
def test_the_lattice_agrees_with_exact_sums(kind):
    y, options = KINDS[kind]
    models = [cde.double_kernel(X, y, engine=e, **options) for e in ("xla", "lattice")]
    for ask in (cde.pdf, cde.cdf):
        assert_allclose(*(ask(model, X[:20], y[:20]) for model in models), 3e-3)


BAD = {
    "not whole numbers": lambda: cde.fit(X, abs(E), y_kind="count"),
    "need one numeric response": lambda: cde.double_kernel(X, np.c_[X, E], atoms=[0]),
    "a count is 'continuous'": lambda: cde.fit(VISITS[:N], E, kinds="count"),
    "distinct and within": lambda: cde.double_kernel(X, abs(E), atoms=[-1], support=(0, None)),
    "fewer than 2 values": lambda: cde.double_kernel(X, 2.5 * (E > 0), atoms=[0]),
    'need form="proper"': lambda: cde.double_kernel(X, E, atoms=[0], form="raw"),
    "a positive width": lambda: cde.double_kernel(X, E, bandwidths={"warp": (0, 0)}),
    "atoms is not an option": lambda: cde.kernel_regression(X, E, atoms=[0]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
