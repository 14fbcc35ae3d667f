"""What is tuned in the place of a kernel estimator, if y has atoms, counts or censored rows."""

from typing import Any

import numpy as np

from jaxcde.data import statistics
from jaxcde.data.block import BELOW, BOTH, FARTHEST
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace, to_device, to_host, traced
from jaxcde.engine.devices import home

APART, HEAP_WIDTH = 10.0, 2.0  # Of the heap of censored rows, standardised.


def stand_in(part: Any) -> Any:
    """The model on `as_points`, without the rows that lie at atoms and so have no weight."""
    if part.takes_spans:
        return part
    sample = to_host(part.sample)
    sample = sample if sample.spans is None else as_points(sample)
    # Times and the lattice's tiles count the rows by position.
    if not (traced(sample) or sample.live.all() or sample.groups or sample.tiles is not None):
        sample = sample.taken(namespace(sample).flatnonzero(sample.live))
    return part.replace(sample=to_device(sample, home(part)))


def as_points(sample: Sample) -> Sample:
    """Rows whose plain likelihood suits the same bandwidths, and takes one pass.

    Counts are spread over their cells. Censored rows become one heap, far away and scored coarsely.
    So the likelihood is that of the chance to be censored, and of the seen y.
    """
    xp, y, live = namespace(sample), sample.y, sample.live
    half = abs(sample.spans - y.values).min(1)
    half = xp.where(half < FARTHEST / 2, half, 0)
    values = y.values[:, 0] + (2 * sample.strata() - 1) * half
    edge = xp.min(y.values[:, 0] - half, where=live, initial=np.inf)
    low, high = y.bounds[:, 0]
    low, bounded = xp.where(half.max() > 0, edge, low), y.bounded[0] or BELOW
    # With narrower kernels, a count that was not seen would have no chance.
    ties = y.ties._replace(gap=xp.maximum(y.ties.gap, statistics.median(half, live)))
    if sample.sides:
        top, heaped = xp.max(values, where=live, initial=-np.inf), sample.censored[:, None] != 0
        values = xp.where(heaped[:, 0], top + APART * (sample.censored % 3), values)
        own = statistics.map_columns(statistics.ties, values[:, None], live)
        resolution = xp.where(heaped, HEAP_WIDTH, own.resolution)
        ties, high = own._replace(gap=ties.gap, resolution=resolution), FARTHEST
        bounded = BELOW if y.bounded[0] in (BOTH, BELOW) else 0
    bounds = xp.stack([xp.asarray(low), xp.asarray(high)])[:, None]
    y = y.replace(values=values[:, None], bounds=bounds, bounded=(bounded,), ties=ties)
    return sample.replace(y=y, censored=None, sides=(), spans=None)
