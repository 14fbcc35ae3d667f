"""A kernel, an estimator and a loss of one's own, from exported names alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcde as cde

KEY = jax.random.key(0)
X, Y = ref.data(120)
AT, H = np.array([-0.5, 0.2, 1.0]), {"x": 0.9, "y": 1.3}


class Quartic(cde.Kernel):
    reach = 1.0

    def shape(self, z):
        return 7 * (1 - z * z) ** 2


def test_a_kernel(tmp_path):
    options = {"bandwidths": H, "support": (Y.min(), None)}
    model, named = (cde.double_kernel(X, Y, kernel=k, **options) for k in (Quartic(), "biweight"))
    at = np.array([0.0, 1.0, 50.0])  # The last has an empty window.
    for query in (cde.pdf, cde.cdf):
        assert_allclose(query(model, at, AT), query(named, at, AT), 1e-4)
    cde.save(tmp_path / "m", model)
    with pytest.raises(ValueError, match=r"kernel=\.\.\."):
        cde.load(tmp_path / "m")
    loaded = cde.load(tmp_path / "m", kernel=model.settings.kernel)
    assert_allclose(cde.pdf(loaded, at, AT), cde.pdf(model, at, AT), 1e-5)


@pytest.mark.parametrize(
    ("members", "cause"),
    [({"reach": np.inf}, "reach must be"), ({"shape": lambda _, z: 1 + z}, "symmetric")],
)
def test_a_wrong_kernel_is_refused(members, cause):
    with pytest.raises(ValueError, match=cause):
        cde.double_kernel(X, Y, kernel=type("Wrong", (Quartic,), members)())


class Sharpened(cde.Estimator):
    power: float = cde.static(default=2.0)

    def density(self, x, weights):
        return self.mixture(self.kernel("x").weights(x, weights) ** self.power)


def test_an_estimator_that_weighs_the_rows(tmp_path):
    """A Gaussian kernel to the fourth power is one of half the width."""
    model = Sharpened.build(X, Y, power=4.0, bandwidths=H)
    expected = ref.double_kernel(X, Y, AT, AT, 0.45, 1.3)
    assert_allclose(cde.pdf(model, AT, AT, grid=True), expected, 1e-4)
    tuned, plain = cde.fit(X, Y, Sharpened.build, power=4.0), cde.fit(X, Y, cde.double_kernel)
    assert_allclose(tuned.bandwidths["x"], 2 * plain.bandwidths["x"], 0.02)
    cde.save(tmp_path / "m", cde.stack([tuned, plain], [1, 2]))
    with pytest.raises(ValueError, match="estimator=Sharpened"):
        cde.load(tmp_path / "m")
    loaded, _ = cde.load(tmp_path / "m", estimator=Sharpened).members
    assert loaded.power == 4 and repr(loaded) == repr(tuned)


class Normal(cde.Density):
    def __init__(self, mean, sd):
        self.mean, self.sd = mean, sd
        self.domain = cde.Interval(mean - 7 * sd, mean + 7 * sd, sd)

    def log_density(self, point):
        return jax.scipy.stats.norm.logpdf(point[0], self.mean, self.sd)


class LocalNormal(cde.Estimator):
    def shape(self):
        return {"slope": 0.0}

    def density(self, x, weights):
        steps = self.params["shape"]["slope"] * (x[0] - self.sample.x.values[:, 0])
        mean = self.kernel("x").weights(x, weights) @ (self.sample.y.values[:, 0] + steps)
        return Normal(mean, jnp.exp(self.params["y"][0]))


def test_an_estimator_with_its_own_density_and_parameters(tmp_path):
    cde.save(tmp_path / "m", cde.fit(X, Y, LocalNormal.build))
    model = cde.load(tmp_path / "m", estimator=LocalNormal)
    h = jax.device_get(model.bandwidths)
    slope = h["shape"]["slope"] * Y.std() / X.std()
    assert abs(slope - 1) < 0.3 and abs(h["y"] - 1) < 0.2
    truth = stats.norm(ref.row_weights(X, AT, h["x"]) @ (Y - slope * X) + slope * AT, h["y"])
    table = cde.predict(model, AT)
    assert_allclose(table.quantile(0.9), truth.ppf(0.9), atol=1e-4)
    assert_allclose(table.hdr(0.9).intervals[:, 0].T, truth.interval(0.9), atol=1e-3)
    assert_allclose(cde.log_pdf(model, AT, 0.0), truth.logpdf(0), 1e-4)
    assert 0.85 < cde.diagnostics.coverage(model) < 0.95
    assert cde.bootstrap(KEY, model, lambda m: cde.pdf(m, 0, 1), 20).std() > 0


class SquaredError(cde.Loss):
    batchable = True

    def __call__(self, params, model, rows=None):
        means = cde.left_out(model.replace(params=params), rows).mean()
        return ((means - (Y if rows is None else jnp.asarray(Y)[rows])) ** 2).mean()


@pytest.mark.parametrize("batch", [None, 60])
def test_a_loss(batch, tmp_path):
    def error(h):
        return ((ref.row_weights(X, X, h, weights=ref.others(120)) @ Y - Y) ** 2).mean()

    best = optimize.minimize_scalar(error, bounds=(0.15, 2))
    model, report = cde.select(cde.double_kernel(X, Y), loss=SquaredError(), fixed="y", batch=batch)
    cde.save(tmp_path / "m", model)
    assert report.converged
    assert_allclose([report.loss, error(cde.load(tmp_path / "m").bandwidths["x"])], best.fun, 2e-3)
