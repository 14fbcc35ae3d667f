"""scikit-learn, NumPyro and matplotlib."""

import io
import pickle
import re

import jax
import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxcde as cde
from jaxcde.sklearn import ConditionalDensity

matplotlib.use("agg")
KEY = jax.random.key(0)
X, Y = ref.data(120)
PRICE, ODD = "price $ <b> $", r"_a $\nonsense$"
FRAME = pd.DataFrame({PRICE: X, "job": np.where(X > Y, ODD, "b")})


@pytest.mark.filterwarnings("ignore:A bandwidth shrank")  # Some checks make y a function of x.
@pytest.mark.study
def test_scikit_learn_checks():
    results = check_estimator(ConditionalDensity(cde.double_kernel), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


def test_pipelines_and_searches():
    x, folds = X[:, None], KFold(3)
    pipeline = make_pipeline(StandardScaler(), ConditionalDensity(cde.double_kernel))
    expected = [
        cde.log_pdf(cde.fit(x[a], Y[a], cde.double_kernel), x[b], Y[b]).mean()
        for a, b in folds.split(x)
    ]
    assert_allclose(cross_val_score(pipeline, x, Y, cv=folds), expected, atol=1e-3)
    grid = {"bandwidths": [{"y": 0.01}, {"y": 0.5}, {"y": 9.0}]}
    search = GridSearchCV(ConditionalDensity(cde.double_kernel, tune=False), grid, cv=folds)
    assert search.fit(x, Y).best_params_ == {"bandwidths": {"y": 0.5}}


def test_frames_keep_their_categories():
    fitted = ConditionalDensity(cde.double_kernel, tune=False).fit(FRAME, Y)
    model = cde.double_kernel(FRAME, Y)
    assert_allclose(fitted.predict(FRAME), cde.mean(model, FRAME))
    assert_allclose(fitted.predict_quantiles(FRAME, [0.2]), cde.quantile(model, FRAME, [0.2]))
    assert fitted.sample(FRAME, 2, random_state=0).shape == (2, 120)
    assert set(fitted.fit(FRAME[[PRICE]], FRAME["job"]).predict(FRAME[[PRICE]])) <= {ODD, "b"}


def test_the_adapter_passes_levels_and_options_through():
    y = pd.Series(pd.Categorical(np.where(Y > 0, 10, 30), [30, 10], ordered=True))
    fitted = ConditionalDensity(cde.double_kernel, tune=False).fit(X[:, None], y)
    assert fitted.model_.sample.y.columns[0].levels == (30, 10)
    options = {"fixed": "x", "bandwidths": {"x": 0.7}}
    fitted = ConditionalDensity(cde.double_kernel, options=options).fit(X[:, None], Y)
    assert_allclose(fitted.model_.bandwidths["x"], 0.7, 1e-5)
    assert_allclose(fitted.predict_distribution([[0]]).mean(), fitted.predict([[0]]), atol=1e-3)


def test_a_tiny_prediction_is_left_alone():
    x, y = np.repeat([[0.0], [9]], 4, 0), np.array([1, 1, 1, 1, -1e7, 1e7, -1e7, 1e7])
    fitted = ConditionalDensity(cde.kernel_regression, tune=False, bandwidths={"x": 0.1}).fit(x, y)
    assert_allclose(fitted.predict([[0]]), 1, atol=0.1)


@pytest.mark.parametrize(
    "estimator",
    [cde.local_parametric, cde.quantile_copula, cde.local_polynomial, cde.kernel_regression, None],
)
def test_every_estimator_pickles(estimator):
    fitted = ConditionalDensity(estimator, tune=False).fit(FRAME, Y)
    jax.tree.map(assert_allclose, pickle.loads(pickle.dumps(fitted)).model_, fitted.model_)


def test_a_distribution_broadcasts():
    model, x = cde.double_kernel(X, Y, support=(-9, None)), np.array([[0.0, 1, 2], [1, 2, 3]])
    law, value = cde.numpyro.ConditionalDensity(model, x), np.arange(8.0).reshape(4, 2, 1) / 4
    xs, values = (a.ravel() for a in np.broadcast_arrays(x, value))
    assert law.batch_shape == (2, 3) and law.sample(KEY, (5,)).shape == (5, 2, 3)
    assert law.support.lower_bound == -9
    found = jax.jit(lambda law: law.log_prob(value))(law)
    assert_allclose(found, cde.log_pdf(model, xs, values).reshape(4, 2, 3), 1e-5)
    assert_allclose(law.cdf(law.icdf(0.3)), np.full((2, 3), 0.3), 1e-4)
    assert_allclose(law.mean.ravel(), cde.mean(model, x.ravel()))
    pair = cde.numpyro.ConditionalDensity(cde.kernel_density(np.c_[X, Y]))
    assert pair.log_prob(pair.sample(KEY, (2, 3))).shape == (2, 3)


def test_an_outer_plate_keeps_its_axis(tmp_path):
    cde.save(tmp_path / "model", cde.double_kernel(X, Y))
    flat, column = cde.load(tmp_path / "model"), cde.double_kernel(X[:, None], Y)
    x, seen = np.array([[-1.0], [0], [1]]), np.eye(3)
    found = cde.numpyro.ConditionalDensity(flat, x).log_prob(seen)
    assert_allclose(found.ravel(), cde.log_pdf(column, np.repeat(x, 3), seen.ravel()), 1e-5)
    assert cde.numpyro.ConditionalDensity(column, x).batch_shape == (3,)


def test_a_distribution_in_scan_and_out_of_vmap():
    model, seen = cde.double_kernel(X, Y, support=(-9, None)), jnp.array([0.2, 0.9, 0.5])

    def step(last, y):
        return numpyro.sample("y", cde.numpyro.ConditionalDensity(model, last), obs=y), None

    expected = cde.log_pdf(model, [0, 0.2, 0.9], seen)
    assert_allclose(log_density(lambda: scan(step, 0.0, seen), (), {}, {})[0], expected.sum(), 1e-5)
    law = jax.vmap(lambda x: cde.numpyro.ConditionalDensity(model, x))(jnp.array([0, 0.2, 0.9]))
    assert_allclose(law.log_prob(jnp.stack([seen, seen]))[1], expected, 1e-5)
    assert jax.eval_shape(lambda: law.sample(KEY, (2,)) - law.mean[None]).shape == (2, 3)
    assert law.support(np.array([-10.0, 0, 9])).tolist() == [False, True, True]


@pytest.mark.parametrize("levels", [(0.5, 1.5, 2.5), (0, 2, 4), (2, 3, 4)])
def test_levels_are_the_support(levels):
    model = cde.double_kernel(X, np.resize(levels, 120), y_kind="ordered")
    law, values = cde.numpyro.ConditionalDensity(model, 0.0), np.array([*levels, 1])
    assert law.support(values).tolist() == [True, True, True, False]
    for found in (law.log_prob(values), jax.jit(law.log_prob)(values)):
        assert_allclose([np.exp(found).sum(), found[-1]], [1, -np.inf], 1e-5)


def test_a_traced_model_keeps_its_support():
    inside = jax.jit(lambda model: cde.numpyro.ConditionalDensity(model, 0.0).support(-10.0))
    assert not inside(cde.double_kernel(X, Y, support=(-9, None)))


@pytest.mark.study
def test_nuts_finds_the_posterior():
    model, seen = cde.double_kernel(X, Y), np.array([0.2, 0.9, 0.5])

    def program():
        x = numpyro.sample("x", numpyro.distributions.Normal())
        with numpyro.plate("rows", 3):
            numpyro.sample("y", cde.numpyro.ConditionalDensity(model, x), obs=seen)

    chain = MCMC(NUTS(program), num_warmup=300, num_samples=3000, progress_bar=False)
    chain.run(KEY)
    grid, draws = np.linspace(-4, 4, 161), chain.get_samples()["x"]
    exact = jax.nn.softmax(cde.log_pdf(model, grid, seen, grid=True).sum(1) - grid**2 / 2)
    assert_allclose([draws.mean(), (draws**2).mean()], [exact @ grid, exact @ grid**2], atol=0.1)


def drawn(ax):
    """The picture's text. Read as a formula, ours would fail to draw."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    plt.close(ax.figure)
    return svg.getvalue().replace("&lt;", "<").replace("&gt;", ">")


@pytest.mark.parametrize("name", ["density", "slices", "fan", "regions"])
def test_names_label_the_axes_and_stay_text(name):
    model, draw = cde.double_kernel(FRAME, pd.Series(Y, name=ODD + "y")), getattr(cde.plot, name)
    ax = plt.subplots()[1]
    assert draw(model, at={"job": ODD}, ax=ax) is ax
    assert {ax.get_xlabel(), ax.get_ylabel()} == {PRICE, ODD + "y"}
    assert f"job = {ODD}" in drawn(ax)
    assert f">{ODD}<" in drawn(draw(model, along="job"))
    with pytest.raises(ValueError, match="along"):
        draw(model, along="age")


def test_pictures_show_the_models_numbers():
    model, at = cde.double_kernel(X + 1.7e9, Y), 1.7e9 + np.array([-1.0, 0, 1])
    heat = cde.plot.density(model, at, at - 1.7e9).collections[0].get_array()
    assert_allclose(heat.T, cde.pdf(model, at, at - 1.7e9, grid=True), 1e-5)
    assert_allclose(
        cde.plot.fan(model, at).lines[0].get_ydata(), cde.quantile(model, at, 0.5), 1e-4
    )
    steps = cde.plot.calibration(model).lines[1].get_xdata()
    assert_allclose(steps[1:-1], np.sort(cde.diagnostics.pit(model)))
    bars = [bar.get_height() for bar in cde.plot.pit_histogram(model, bins=4).patches[1:]]
    assert_allclose(bars, np.histogram(steps[1:-1], 4, (0, 1), density=True)[0], 1e-5)
    report = cde.select(model)[1]
    assert cde.plot.search(report).lines[0].get_ydata().min() == report.loss
    plt.close("all")


def test_pictures_show_atoms_long_tails_dates_and_many_levels():
    days = np.datetime64("2020-01-01") + np.arange(120) * np.timedelta64(9, "D")
    x, claims = {"day": days, "age": X + 1 / 3}, np.exp(3 * Y) * (np.arange(120) % 4 > 0)
    model = cde.double_kernel(x, claims, infer=True)
    ax = cde.plot.density(model, at={"age": 0})
    atoms, heat = (each.get_array() for each in ax.collections)
    assert ax.get_yscale() == "symlog" and (heat > heat.max() / 10).mean() > 0.5
    day = ax.collections[0].get_offsets()[0, 0]
    assert_allclose(atoms[0], cde.cdf(model, {"day": day, "age": 0}, 0), 1e-4)
    assert ">2021<" in drawn(ax)
    assert re.fullmatch(r"at day = 2021-\d\d-\d\d", cde.plot.slices(model, along="age").get_title())
    assert re.fullmatch(r"at age = -?\d\.\d\d?", cde.plot.slices(model).get_title())
    counts = cde.double_kernel(X, np.arange(120) % 101, y_kind="ordered")
    assert len(cde.plot.slices(counts).get_xticks()) <= 12
    plt.close("all")


def test_bands_are_drawn_and_printed():
    model, x, y = cde.double_kernel(FRAME, Y), {PRICE: 0, "job": [ODD, "b"]}, [-1, 0, 1]
    band = cde.certainty_band(KEY, model, x, y)
    ax = cde.plot.band(model, band, x, y)
    assert_allclose([line.get_ydata() for line in ax.lines], band.estimate)
    assert f">{ODD}<" in drawn(ax)
    with pytest.raises(ValueError, match="shape"):
        cde.plot.band(model, band, x, y[:2])
    open_ended = band._replace(upper=band.upper.at[0, 0].set(jnp.inf))
    assert repr(open_ended).startswith("Band of shape (2, 3)") and "at 1 point" in repr(open_ended)
    assert np.isfinite(cde.plot.band(model, open_ended, x, y).get_ylim()).all()
    assert repr(cde.select(model)[1]).startswith("Report: converged in")
    plt.close("all")
