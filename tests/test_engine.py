"""The engine on its own: every back end, the guard against underflow, and memory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcde as cde
from jaxcde.engine import dispatch, xla
from jaxcde.engine.gauss import normal_sum
from jaxcde.engine.one_pass import pair_sums
from jaxcde.engine.problem import Labels, Problem, Terms

pytestmark = pytest.mark.lenient

needs_mosaic = pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="needs JAX 0.11")
LOSS = jax.value_and_grad(cde.loo_loss)
X, Y = ref.data(300)
LEVELS = np.arange(300) % 3
WIDE, KINDS = np.random.default_rng(1).normal(size=(300, 40)), ["continuous"] * 40 + ["ordered"]
MOSAIC_CASES = {
    "gaussian": lambda **o: cde.double_kernel(np.r_[X[1:], 20], Y, **o),
    "beta": lambda **o: cde.quantile_copula(X, Y, weights=abs(X), **o),
    "mixed": lambda **o: cde.double_kernel(
        np.c_[X, LEVELS, LEVELS],
        Y,
        kinds=["continuous", "ordered", "unordered"],
        lags=2,
        support=(-9, 9),
        **o,
    ),
    "regression": lambda **o: cde.kernel_regression(X, Y, degree=1, kernel="triangular", **o),
    "compact": lambda **o: cde.local_polynomial(X, Y, kernel="biweight", y_kernel="uniform", **o),
    "wide": lambda **o: cde.double_kernel(np.c_[WIDE, LEVELS], Y, kinds=KINDS, **o),
}


def squares(query, row):
    return [Terms(-((query - row) ** 2), [1.0, row])]


@pytest.mark.parametrize("n", [2, 37, 4099, 6151])
def test_sums_of_any_size_with_isolated_rows(n):
    rng = np.random.default_rng(n)
    points, weights = (
        rng.standard_cauchy(n).astype("f4").clip(-300, 300),
        rng.random(n).astype("f4"),
    )
    weights[5::7] = 0
    problem = Problem(points, points, weights, [Labels(np.arange(n))], squares, "xla")
    ((score, (total, moment)),) = jax.jit(pair_sums)(problem)
    index = np.argsort(-abs(points))[:200]
    scores = -((points[index, None].astype(float) - points) ** 2)
    scores[(index[:, None] == np.arange(n)) | (weights == 0)] = -np.inf
    expected = special.logsumexp(scores, 1, weights)
    assert_allclose((score + jnp.log(total))[index], expected, rtol=1e-5, atol=1e-5)
    assert_allclose(
        (moment / total)[index], np.exp(scores - expected[:, None]) @ (weights * points), 1e-3, 1e-4
    )


def test_streaming_gives_the_same_gradient(monkeypatch):
    model = MOSAIC_CASES["mixed"]()
    expected = LOSS(model.params, model)
    monkeypatch.setattr(dispatch, "STREAM_SIZE", 1)
    monkeypatch.setattr(xla, "tile_size", lambda: 2**11)
    found = LOSS(model.params, MOSAIC_CASES["mixed"](engine="xla"))
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), found, expected)


@pytest.mark.parametrize(
    "h", [1.0, 0.2, np.r_[0.004, np.ones(39)]], ids=["wide", "narrow", "steep"]
)
def test_many_columns_as_matrix_products(h):
    """Narrow kernels underflow without a shift, and a steep one cancels in the product."""
    x, weights = np.r_[WIDE[1:], 4 * WIDE[:1]], abs(X) * (LEVELS > 0)
    model = cde.double_kernel(x, Y, weights=weights, bandwidths={"x": h, "y": 0.5})

    def loss(log_h):
        squares = ((np.c_[x, Y][:, None] - np.c_[x, Y]) / np.exp(log_h)) ** 2 / 2
        near = np.where(np.eye(300) + (weights == 0), -np.inf, -squares[..., :-1].sum(-1))
        above, below = (special.logsumexp(s, 1, weights) for s in (near - squares[..., -1], near))
        return np.average(below - above, weights=weights) + log_h[-1] + np.log(2 * np.pi) / 2

    log_h, steps = np.log(np.r_[h * np.ones(40), 0.5]), 1e-5 * np.eye(41)[[0, 7, 40]]
    value, gradient = LOSS(model.params, model, robust=False)
    assert_allclose(value, loss(log_h), rtol=2e-5)
    slopes = [(loss(log_h + step) - loss(log_h - step)) / 2e-5 for step in steps]
    assert_allclose(np.r_[gradient["x"], gradient["y"]][[0, 7, 40]], slopes, 2e-4, 2e-4)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-6), ("float64", 1e-13)])
def test_normal_sum(dtype, atol):
    rng = np.random.default_rng(0)
    rows = np.sort(np.r_[rng.standard_cauchy(499), 1e8]).astype(dtype)
    points, weights = np.r_[rows + 0.03, -1e9, 1e9].astype(dtype), rng.dirichlet(np.ones(500))
    with jax.enable_x64(dtype == "float64"):
        for sd in (1e-3, 0.2, 50.0):
            found = normal_sum(jnp.asarray(rows), jnp.asarray(weights), jnp.asarray(sd, dtype))(
                points
            )
            assert_allclose(
                found, stats.norm.cdf(points[:, None], rows.astype(float), sd) @ weights, atol=atol
            )


@needs_mosaic
@pytest.mark.parametrize("name", MOSAIC_CASES)
def test_mosaic_lowers(name):
    model = MOSAIC_CASES[name](engine="mosaic")
    lowered = jax.jit(LOSS).trace(model.params, model).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


@needs_mosaic
def test_auto_takes_mosaic_on_hopper_only_for_cuda(monkeypatch):
    monkeypatch.setattr(dispatch, "on_hopper", lambda: True)
    model = cde.double_kernel(*ref.data(5001))
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), model)
    traced = jax.jit(jax.vmap(LOSS)).trace(batch.params, batch)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "mosaic_gpu" not in traced.lower(lowering_platforms=("cpu",)).as_text()
    model = cde.double_kernel(np.tile(WIDE, (14, 1)), np.tile(Y, 14))
    traced = jax.jit(LOSS).trace(model.params, model)
    assert "mosaic_gpu" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@needs_mosaic
@pytest.mark.parametrize("name", ["gaussian", "beta", "mixed", "wide"])
@pytest.mark.study("beta", "wide")
def test_mosaic_matches_xla(name, monkeypatch, recompile):
    if not dispatch.on_hopper():
        from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams

        from jaxcde.engine import mosaic

        kernel = functools.partial(mosaic.plgpu.kernel, interpret=InterpretGPUParams())
        monkeypatch.setattr(mosaic.plgpu, "kernel", kernel)
        # Small tiles reach the masked and the unmasked loop with few rows.
        for constant, value in {"BLOCK": 128, "TILE": 128, "UNROLL": 2, "PARTS": 2}.items():
            monkeypatch.setattr(mosaic, constant, value)
        recompile()
    found, expected = (
        LOSS(m.params, m) for m in (MOSAIC_CASES[name](engine=e) for e in ("mosaic", "xla"))
    )
    jax.tree.map(functools.partial(assert_allclose, atol=2e-5), found, expected)


def test_naming_mosaic_where_it_cannot_run_is_an_error(x64):
    with pytest.raises(ValueError, match="mosaic"):
        cde.double_kernel(X, Y, kinds=cde.periodic(3), engine="mosaic")
    model = cde.double_kernel(X, Y, engine="mosaic")
    with pytest.raises(ValueError, match="mosaic"):
        cde.loo_loss(model.params, model)


def scratch_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.study
def test_memory_is_linear():
    x, y = (jnp.asarray(a, "f4") for a in ref.data(100_000))
    model = cde.double_kernel(x, y)

    def in_data(x, y):
        model = cde.double_kernel(x, y)
        return cde.loo_loss(model.params, model) + cde.log_pdf(model, x, y).sum()

    def draws(model):
        return cde.bootstrap(
            jax.random.key(0), model, lambda m: cde.pdf(m, x[:100], y[:100], grid=True)
        )

    assert scratch_bytes(LOSS, model.params, model) < 2**28
    assert scratch_bytes(jax.grad(in_data, (0, 1)), x, y) < 2**30
    assert scratch_bytes(draws, model) < 2**30


def test_an_output_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"37\.3 GiB"):
        cde.pdf(cde.double_kernel(X, Y), np.zeros(10**5), np.zeros(10**5), grid=True)
