"""grad, jvp, vmap and jit."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxcde as cde

X, Y = ref.data(30)
W = np.random.default_rng(1).uniform(0.5, 2, 30)
ESTIMATORS = {
    "double_kernel": cde.double_kernel,
    "quantile_copula": cde.quantile_copula,
    "bounded": lambda x, y, **o: cde.double_kernel(x, y, kernel="triweight", support=(-4, 4), **o),
    "regression": lambda x, y, **o: cde.kernel_regression(x, y, degree=1, **o),
    "local_polynomial": cde.local_polynomial,
    "ensemble": cde.ensemble,
    "local_kriging": cde.local_kriging,
    "local_parametric": lambda x, y, **o: cde.local_parametric(
        x, y, form="raw", bandwidths={"x": 2, "y": 1}, **o
    ),
}


def check_gradient(function, arguments, rtol=1e-5, forward=True):
    """Both modes against a central difference, along a random direction in each argument."""
    point, unravel = ravel_pytree(arguments)
    flat = lambda v: function(*unravel(v))  # noqa: E731
    both = jax.jit(jax.value_and_grad(flat))
    rng = np.random.default_rng(7)
    owner = ravel_pytree(
        [jax.tree.map(lambda a, k=k: 0 * a + k, a) for k, a in enumerate(arguments)]
    )[0]
    for k in range(len(arguments)):
        direction = rng.normal(size=point.shape) * np.asarray(owner == k)
        expected = ref.slope(lambda v: both(v)[0], point, direction, 1e-6)
        assert abs(expected) > 1e-5
        assert_allclose(both(point)[1] @ direction, expected, rtol=rtol)
    if forward:
        assert_allclose(
            jax.jit(lambda v: jax.jvp(flat, (v,), (direction,)))(point)[1], expected, rtol
        )


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.study("ensemble", "local_kriging", "local_polynomial")
def test_loss_gradient_in_the_parameters(name, x64):
    model = ESTIMATORS[name](X, Y, weights=W)
    forward = not name.startswith(("local", "ensemble"))
    check_gradient(lambda params: cde.loo_loss(params, model), [model.params], 1e-4, forward)


@pytest.mark.parametrize(
    "name", ["double_kernel", "quantile_copula", "regression", "ensemble", "local_kriging"]
)
@pytest.mark.study("quantile_copula", "ensemble", "local_kriging", "regression")
def test_loss_gradient_in_the_data(name, x64):
    def loss(x, y, weights):
        model = ESTIMATORS[name](x, y, weights=weights)
        return cde.loo_loss(model.params, model)

    check_gradient(loss, [X, Y, W], forward=name in ("double_kernel", "regression"))


@pytest.mark.study
def test_the_gradient_of_a_copula_whose_margins_take_the_series(x64):
    model = cde.quantile_copula(*ref.data(150))
    check_gradient(lambda params: cde.loo_loss(params, model), [model.params], 1e-4, False)


@pytest.mark.parametrize("name", ["double_kernel", "quantile_copula"])
@pytest.mark.study("quantile_copula")
def test_second_derivatives(name, x64):
    model = ESTIMATORS[name](X, Y)
    point, unravel = ravel_pytree(model.params)
    gradient = jax.grad(lambda v: cde.loo_loss(unravel(v), model))
    direction = np.linspace(1, 2, len(point))
    both = jax.jit(lambda v: jax.jvp(gradient, (v,), (direction,)))
    assert_allclose(both(point)[1], ref.slope(lambda v: both(v)[0], point, direction), rtol=1e-5)


def test_mixed_second_derivative_in_reverse(x64):
    params = cde.double_kernel(X, Y).params

    def pull(x):
        return jax.grad(cde.loo_loss)(params, cde.double_kernel(x, Y))["x"][0]

    check_gradient(pull, [X], forward=False)


@pytest.mark.parametrize(("name", "rtol"), [("double_kernel", 1e-5), ("quantile_copula", 1e-4)])
@pytest.mark.study("quantile_copula")
def test_query_gradients(name, rtol, x64):
    def answers(params, x, at, level):
        model = ESTIMATORS[name](x, Y).replace(params=params)
        return cde.log_pdf(model, at, 0.3) + cde.quantile(model, at, level)

    start = ESTIMATORS[name](X, Y).params
    check_gradient(
        answers, [start, X, jnp.array(X[0]), jnp.array(0.3)], rtol, name == "double_kernel"
    )


@pytest.mark.study
def test_samples_and_regions_differentiate(x64):
    model = cde.double_kernel(X, Y)

    def answers(at):
        draws = cde.sample(jax.random.key(0), model, at, 3)
        return draws.sum() + cde.hdr(model, at, 0.8).intervals[0].sum() + cde.variance(model, at)

    check_gradient(answers, [jnp.array(0.2)], 1e-4, forward=False)


def test_zero_weights_and_zero_distances_have_gradients(x64):
    x, y, weights = np.r_[X, X[0]], np.r_[Y, Y[0] + 1], np.r_[0, W]

    @jax.jit
    @jax.value_and_grad
    def loss(weights):
        model = cde.double_kernel(x, y, weights=weights, bandwidths={"x": 0.5, "y": 0.5})
        return cde.loo_loss(model.params, model, robust=False) + cde.log_pdf(model, x[0], y[0])

    value, gradient = loss(weights)
    assert_allclose(gradient[0], (loss(np.r_[1e-7, W])[0] - value) / 1e-7, rtol=1e-4)


def test_a_batch_of_searches_matches_a_loop_and_keeps_failures_apart():
    xs, ys = np.stack([ref.data(30, seed=seed) for seed in range(4)], 1)
    ys[2, 5] = np.nan

    @jax.jit
    def tune(x, y):
        model, report = cde.select(cde.double_kernel(x, y))
        return cde.pdf(model, 0.0, 0.0), report

    values, report = jax.vmap(tune)(xs, ys)
    assert report.converged.tolist() == [True, True, False, True]
    assert np.isnan(values[2])
    for k in (0, 1, 3):
        model, _ = cde.select(cde.double_kernel(xs[k], ys[k]))
        assert_allclose(values[k], cde.pdf(model, 0.0, 0.0), rtol=2e-3)


@pytest.mark.study
def test_ragged_data_sets_under_vmap():
    weights = np.arange(30) < np.array([[20], [30]])
    x, y = (np.where(weights, values, np.nan) for values in (X, Y))

    def answer(x, y, weights=None):
        model = cde.quantile_copula(x, y, weights=weights)
        return cde.loo_loss(model.params, model) + cde.pdf(model, 0.2, 0.1)

    assert_allclose(jax.jit(jax.vmap(answer))(x, y, weights)[0], answer(X[:20], Y[:20]), rtol=1e-5)


def test_a_batch_of_weights_keeps_the_digits_of_host_data():
    found = jax.vmap(lambda w: cde.pdf(cde.double_kernel(X + 1.7e9, Y, weights=w), 1.7e9, 0))(
        W[None]
    )
    assert_allclose(found[0], cde.pdf(cde.double_kernel(X, Y, weights=W), 0, 0), rtol=1e-4)


def test_one_trace_for_each_shape():
    traces = []

    def loss(params, model):
        traces.append("loss")
        return cde.loo_loss(params, model)

    def statistic(model):
        traces.append("statistic")
        return cde.mean(model, 0.0)

    for seed in range(3):
        x, y = ref.data(30, seed=seed)
        model = cde.fit(x * 10.0**seed + seed, y, cde.double_kernel, loss=loss)
        cde.bootstrap(jax.random.key(seed), model, statistic, 5)
    assert traces == ["loss", "statistic"]


def test_importing_changes_nothing_and_loads_no_extras():
    script = """if True:
        import sys, jax, optax
        before = dict(jax.config.values)
        import jaxcde
        assert before == jax.config.values
        assert not jax._src.xla_bridge.backends_are_initialized()
        assert not {"matplotlib", "pandas", "sklearn", "numpyro", "narwhals"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
