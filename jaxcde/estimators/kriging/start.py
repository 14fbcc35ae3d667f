"""What the constructor works out from y, before any search."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace, plain, to_device, to_host
from jaxcde.engine.dispatch import learned_rows
from jaxcde.engine.programs import program
from jaxcde.estimators.kriging.additive import grams, precisions
from jaxcde.estimators.kriging.response import ResponseScale, choose_scale
from jaxcde.estimators.kriging.rows import fold_weights, responses
from jaxcde.estimators.kriging.spans import Pilot
from jaxcde.estimators.kriging.terms import Terms, expand

# A column's starting rate is the root of its effect on the mean, and of so much of that on the
# spread. One with no effect keeps a trace, which shrinks if there are more than a few columns.
SPREAD_SHARE, TRACE, FEW_COLUMNS = 0.15, 0.08, 10
COLUMN_RATE, MODEL_RATES, MODEL_TRACE = 1.2, (1, 0.3), 0.02
TOTAL_RATE = 0.7


class Start(NamedTuple):
    """All but the `scale` of y is blind to each fold."""

    scale: ResponseScale
    precision: Float[Array, "folds 2 2*d"]
    spreads: Float[Array, "folds 2 d+1"]
    noise: Float[Array, " folds"]
    pilot: Pilot | None = None

    def log_lengths(self) -> Float[Array, "folds d+2"]:
        """Of the columns, and of the additive mean and spread."""
        xp, (mean, size) = namespace(self), self.spreads[..., :-1].swapaxes(0, 1)
        trace = TRACE * min(1, (FEW_COLUMNS / mean.shape[1]) ** 0.5)
        columns = COLUMN_RATE * (xp.sqrt(mean + SPREAD_SHARE * size) + trace)
        rates = xp.hstack(
            [columns, np.array(MODEL_RATES) * xp.sqrt(self.spreads[..., -1]) + MODEL_TRACE]
        )
        return -xp.log(TOTAL_RATE * rates / xp.sqrt((rates**2).sum(1, keepdims=True)))


def start_for(sample: Sample, terms: Terms) -> Start:
    """From as many rows as a search would see."""
    most = learned_rows()
    sample = sample.thinned(most) if len(sample) > most else sample
    return to_host(_start(*to_device((sample.padded(True) if plain(sample) else sample, terms))))


@program()
def _start(sample: Sample, terms: Terms) -> Start:
    basis = expand(terms, sample.x.columns, sample.x.with_gaps()).basis
    scale, pilot = choose_scale(sample, terms, basis, sample.probabilities * sample.distinct_size)
    rows = responses(sample, terms, scale, pilot)
    targets, weights = rows.targets, fold_weights(sample) * rows.information
    each = jax.vmap(precisions, (None, None, 0, 0, None))
    precision, spreads, noise = each(terms, basis, grams(basis, weights), weights, targets)
    return Start(scale, precision, spreads, noise, pilot)
