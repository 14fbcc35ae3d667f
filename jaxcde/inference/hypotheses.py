"""Tests of whether y depends on something, given something else.

All three ask whether smooth functions of y are correlated with smooth functions of what is tested,
once the covariates that are given have been regressed out of both. A bias in one regression only
counts times the bias in the other. They use the model's rows, weights and groups, and none of its
bandwidths, so tuning on the same sample does not move their size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.arguments import check_count
from jaxcde.data.block import TURN, Block
from jaxcde.data.intake import read_block
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.distributions.margins import cumulative
from jaxcde.engine.arrays import to_device
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.tiles import map_items
from jaxcde.inference.bootstrap import Scheme, check_scheme, drawn_on
from jaxcde.inference.deviations import Deviations
from jaxcde.inference.pilot import local_fit
from jaxcde.model import Model, check_model

WAVES = 4
MAX_FEATURES = 20_000


class Verdict(NamedTuple):
    """The result of a test. The statistic is about 1 if there is no dependence."""

    statistic: Array
    p_value: Array


@usual_modes()
def independence_test(
    key: Array, model: Model, *, draws: int = 1000, scheme: Scheme = "exponential"
) -> Verdict:
    """Whether y depends on x at all.

    >>> import jaxcde as cde
    >>> x, y = cde.simulate.heteroscedastic().sample(jax.random.key(0), 200)
    >>> bool(cde.independence_test(jax.random.key(1), cde.double_kernel(x, y)).p_value < 0.01)
    True
    """
    return covariate_test(
        key, model, range(check_model(model).sample.x.width), draws=draws, scheme=scheme
    )


@usual_modes()
def covariate_test(
    key: Array, model: Model, column: Any, *, draws: int = 1000, scheme: Scheme = "exponential"
) -> Verdict:
    """Whether a covariate matters, given the others. `column` is a name, a position or a list."""
    sample = check_model(model).sample.uncensored("This test").complete()
    options = check_count(draws, "draws"), check_scheme(scheme)
    tested = sample.x.positions(column, "column")
    given = tuple(k for k in range(sample.x.width) if k not in tested)
    sample = drawn_on(sample, scheme)
    return _test(key, sample, sample.x, tested, given, *options)


@usual_modes()
def group_test(
    key: Array,
    model: Model,
    labels: Any,
    *,
    levels: Any = None,
    draws: int = 1000,
    scheme: Scheme = "exponential",
) -> Verdict:
    """Whether groups of rows share one distribution given x. `model` holds all their rows.

    `labels` names each row's group. If it is traced, list its `levels`.
    """
    sample = check_model(model).sample.uncensored("This test").complete()
    block, valid = read_block(Side(labels, "labels", "unordered", levels, varied=True), sample)
    options = tuple(range(sample.x.width)), check_count(draws, "draws"), check_scheme(scheme)
    labelled = drawn_on(to_device(sample.replace(x=block, valid=sample.valid & valid)), scheme)
    sample = drawn_on(sample, scheme) if labelled.count is not None else sample
    return _test(key, sample.replace(valid=labelled.valid), labelled.x, (0,), *options)


def _waves(
    block: Block, columns: Sequence[int], probabilities: Array, count: int
) -> list[tuple[Array, float]]:
    """Functions of each column, with weights that favour the smoothest."""
    out: list[tuple[Array, float]] = []
    for k in columns:
        values, column = block.values[:, k], block.columns[k]
        if column.kind == "unordered":
            size = len(column.levels)
            out += [(1.0 * (values == level), 1 / size) for level in range(size)]
        elif column.period:
            turns = [(j * values * (2 * jnp.pi / TURN), 1 / j) for j in range(1, count // 2 + 1)]
            out += [(wave(angle), weight) for angle, weight in turns for wave in (jnp.cos, jnp.sin)]
        else:
            below, above = (cumulative(v, probabilities, None, v)(v) for v in (values, -values))
            middle = (below + 1 - above) / 2
            out += [(jnp.cos(jnp.pi * j * middle), 1 / j) for j in range(1, count + 1)]
    return out


def _residuals(sample: Sample, given: tuple[int, ...], values: Array) -> Array:
    """From a local linear fit on the given covariates without each row, a little undersmoothed."""
    if not given:
        return values - weighted_sum(sample.probabilities, values)
    smooth = sum(not sample.x.columns[k].levels for k in given)
    params = jnp.full(sample.x.width, jnp.log(0.7 * sample.size ** (-1 / (4 + smooth))))
    fit = local_fit(sample, params, 1, np.array(given))

    def fitted(row: Array) -> Array:
        weights = fit.weights(fit.kernel.data[row], sample.without(row, True))
        return weighted_sum(weights.value(), values)

    live = jnp.where(sample.live[:, None], values, values[sample.live.argmax()])
    return values - jnp.clip(
        map_items(fitted, jnp.arange(len(sample)), len(sample) * fit.size), live.min(0), live.max(0)
    )


@program(3, 4, 5, 6)
def _test(
    key: Array,
    sample: Sample,
    block: Block,
    tested: tuple[int, ...],
    given: tuple[int, ...],
    draws: int,
    scheme: Scheme,
) -> Verdict:
    probabilities = sample.probabilities
    y, smooth = sample.y, np.array([column.continuous for column in sample.y.columns])
    if given and smooth.any():  # Residuals show a change of spread that y's own ranks would hide.
        residuals = _residuals(sample, given, jnp.clip(y.values, *y.fences))
        y = y.replace(values=jnp.where(smooth, residuals, y.values))
    responses = _waves(y, range(y.width), probabilities, WAVES)
    causes = _waves(block, tested, probabilities, WAVES)
    firsts = [_waves(block, [k], probabilities, 2)[0][0] for k in tested[:8]]
    causes += [(a * b, 0.5) for k, a in enumerate(firsts) for b in firsts[:k]]
    # An effect may change its sign with the covariates that are given.
    settings = [(jnp.ones(len(sample)), 1.0)]
    settings += [(wave, weight / 2) for wave, weight in _waves(sample.x, given, probabilities, 2)]
    if (size := len(responses) * len(causes) * len(settings)) > MAX_FEATURES:
        raise ValueError(
            f"model has too many columns or levels: {size:,} terms, over {MAX_FEATURES:,}."
        )
    values = _residuals(sample, given, jnp.stack([wave for wave, _ in responses + causes], 1))
    deviations = Deviations(key, sample, draws, scheme)
    response, cause = jnp.split(values, [len(responses)], 1)
    importance = np.array([a * b for _, a in responses for _, b in causes])
    products = (response[:, :, None] * cause[:, None]).reshape(len(sample), -1)

    def within(setting: Array) -> Array:
        terms = products * setting[:, None]
        total = weighted_sum(probabilities, terms)
        drawn, variance = deviations(probabilities, terms, total)
        return (
            jnp.vstack([total, drawn]) ** 2 / (variance + 1e-12 / sample.size) * importance
        ).sum(1)

    weights = jnp.array([weight for _, weight in settings])
    sums = jax.lax.map(within, jnp.stack([wave for wave, _ in settings]))
    statistics = weighted_sum(weights / (weights.sum() * importance.sum()), sums)
    found = statistics[0], (statistics >= statistics[0]).mean()
    return Verdict(*(jnp.where(sample.valid, value, jnp.nan) for value in found))
