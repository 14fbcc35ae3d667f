"""The covariates as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.block import Block
from jaxcde.data.columns import Column
from jaxcde.engine.arrays import to_device
from jaxcde.engine.programs import over_items, program
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.kriging.terms import PLAIN, Terms, expand, layout

JITTER = 0.1  # The most, in standard deviations.


def features_of(terms: Terms, columns: Sequence[Column], x: Float[Array, "*m d"]) -> Array:
    """Lines that bend beyond the data, waves and the codes of categories."""
    return expand(terms, columns, x).features[..., np.flatnonzero(layout(columns)[1] == PLAIN)]


def features_at(terms: Terms, block: Block, x: Any) -> Array:
    terms, block = to_device((terms, block.unlabelled().bare()))
    return over_items(lambda x: _features(terms, block, x), x)


@program()
def _features(terms: Terms, block: Block, x: Array) -> Array:
    return map_items(lambda point: features_of(terms, block.columns, point), x, len(terms.kind))


def jitter_of(x: Block) -> Any:
    """For each feature, half of the step between its values. No component may collapse on a tie."""
    owners, views = layout(x.columns)
    steps = np.where(x.ties.gap > 0, np.minimum(x.ties.gap / 2, JITTER), JITTER)
    return steps[owners[views == PLAIN]]
