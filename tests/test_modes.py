"""JAX's strict modes, and its two precisions."""

import contextlib
import inspect

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose

import jaxcde as cde

KEY = jax.random.key(0)
X, Y = ref.data(120)


@contextlib.contextmanager
def strictly():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        yield


def test_a_session_gives_the_same_answers():
    def session():
        model = cde.fit(X, Y, cde.double_kernel)
        return cde.predict(model, X[:3]).hdr(0.9), cde.select(model)[1].history

    with strictly():
        found = session()
    jax.tree.map(assert_allclose, found, session())


@pytest.mark.parametrize(
    "name",
    ["double_kernel", "quantile_copula", "local_parametric", "trend_kernel", "local_kriging"],
)
@pytest.mark.study("quantile_copula", "local_parametric", "trend_kernel", "local_kriging")
def test_derivatives_are_traced_later_and_still_work(name):
    def total(y, x):
        model = getattr(cde, name)(X, y)
        answers = cde.quantile(model, x, 0.5), cde.mean(model, x), cde.loo_loss(model.params, model)
        return sum(answers)

    with strictly():
        assert jax.eval_shape(jax.grad(total, (0, 1)), Y, 0.0)[0].shape == Y.shape


def test_every_public_function_lifts_them():
    for module in (cde, cde.diagnostics, cde.rules, cde.asymptotics):
        for name in set(module.__all__) - {"periodic", "static"}:
            if inspect.isfunction(function := getattr(module, name)):
                assert function.__code__.co_filename == contextlib.__file__, name


def test_a_float32_model_is_tuned_after_x64_is_turned_on():
    model = cde.double_kernel(X, Y)
    expected = cde.select(model)[1].loss
    with jax.enable_x64(True):
        assert_allclose(cde.select(model)[1].loss, expected, 1e-4)


def test_levels_too_long_for_float32_are_answered_as_labels():
    model = cde.double_kernel(X, np.where(X > 0, 20000001, 20000003), y_kind="ordered")
    assert cde.modes(model, [-1, 1]).locations[:, 0].tolist() == [20000003, 20000001]
    with pytest.raises(ValueError, match="too long for float32"):
        cde.mean(model, 0)
