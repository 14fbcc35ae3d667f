"""The search on a histogram against the exact loss and the exact search."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcde as cde

N = 900
RNG = np.random.default_rng(0)
X, NOISE, OTHER = RNG.normal(size=(3, N))
LEVELS = RNG.integers(3, size=N)
WEIGHTS = RNG.exponential(size=N) * (np.arange(N) % 9 > 0)
LOSS = jax.jit(jax.value_and_grad(cde.loo_loss))
# So coarse that each value is a node. The last x is far from all others.
ROUND_X, ROUND_Y = np.r_[X[1:].round(1), 9], ((X + NOISE) / 2).round(1)
ON_NODES = {
    "double kernel": lambda: cde.double_kernel(
        np.c_[ROUND_X, LEVELS], ROUND_Y, kinds=["continuous", "ordered"], weights=WEIGHTS
    ),
    "bounded": lambda: cde.double_kernel(ROUND_X, ROUND_Y.clip(-1, 1), support=(-1, 1)),
    "copula": lambda: cde.quantile_copula(ROUND_X, ROUND_Y, weights=WEIGHTS),
    "density": lambda: cde.kernel_density(np.c_[ROUND_X, abs(ROUND_Y)], support=([None, 0], None)),
    "regression": lambda: cde.kernel_regression(X.round(1), NOISE, degree=1, weights=WEIGHTS),
    "local linear": lambda: cde.local_polynomial(X.round(1), ROUND_Y, form="positive"),
}
LAWS = {
    "normal": (X, X + NOISE),
    "skewed": (np.exp(X), np.exp(X / 2 + NOISE / 2)),
    "heavy tails": (X, X + NOISE / OTHER),
    "a heap": (X, np.where(OTHER > 1, 0.3, X + NOISE)),
    "copies": (np.tile(X[: N // 2], 2), np.tile((X + NOISE)[: N // 2], 2)),
    "outliers": (np.r_[1e6, X[1:]], np.r_[(X + NOISE)[1:], 1e7]),
    "no signal": (X, NOISE),
    "fine structure": (X, np.sin(12 * X) + NOISE / 4),
    "nearly a function": (X, X + NOISE / 100),
}


@pytest.mark.parametrize("name", ON_NODES)
@pytest.mark.study("bounded", "copula", "density", "local linear")
def test_rows_on_their_nodes_have_the_exact_loss(name):
    model = ON_NODES[name]()
    binned = model.binned()
    assert all(
        b.variances.max() < 1e-10 for key in binned.sample.histogram.bins.values() for b in key
    )
    found, expected = (LOSS(model.params, each) for each in (binned, model))
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 2e-4), found, expected)


@pytest.mark.parametrize(
    "estimator", ["double_kernel", "quantile_copula", "local_polynomial", "kernel_regression"]
)
@pytest.mark.study("quantile_copula", "local_polynomial", "kernel_regression")
@pytest.mark.optimised("local_polynomial")
@pytest.mark.filterwarnings("ignore:A bandwidth shrank")
def test_the_exact_search_gains_under_a_nat_on_it(estimator):
    for law, rows in LAWS.items():
        build = getattr(cde, estimator)
        model, report = cde.select(cde.fit(*rows, lambda x, y, build=build: build(x, y)))
        exact = build(*rows, engine="xla").replace(params=model.params)
        least = cde.select(exact)[1].loss
        # In float32, a beta kernel as narrow as a function needs is no closer from run to run.
        close = 1e-4 if estimator == "quantile_copula" else 1e-5
        assert_allclose(report.loss, cde.loo_loss(model.params, exact), atol=close)
        unit = 2 * least if estimator == "kernel_regression" else 1
        assert (report.loss - least) / unit * N < 1, law


def test_it_keeps_what_is_fixed_and_ignores_the_order_of_the_rows():
    x, y = LAWS["normal"]
    options = {"bandwidths": {"y": 0.3}, "fixed": "y"}
    first, second = (cde.fit(x[::k], y[::k], cde.double_kernel, **options) for k in (1, -1))
    assert first.sample.histogram is None and len(first.sample) == N
    assert_allclose(first.bandwidths["y"], 0.3, 1e-6)
    assert_allclose(first.bandwidths["x"], second.bandwidths["x"], 2e-3)


@pytest.mark.parametrize("options", [{"engine": "xla"}, {"kernel": "biweight"}, {"lags": 2}])
def test_it_serves_only_the_default_engine_and_smooth_kernels(options):
    assert cde.double_kernel(X, NOISE, **options).binned() is None
