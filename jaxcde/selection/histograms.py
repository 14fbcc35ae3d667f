"""A search on histograms of the rows, each made for the bandwidths that the last one led to."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcde.engine.arrays import to_device, to_host
from jaxcde.model import Model
from jaxcde.selection.search import Report

ROUNDS = 6
ONWARD = math.log(2)  # How far beyond the limit of one histogram the next is aimed.
TOUCHING, NEARBY = 1e-3, math.log(2)

Run = Callable[[Any], tuple[Any, Report]]


def on_histograms(model: Model, first: Run, again: Run) -> tuple[Any, Report | None]:
    """Without a report, no histogram could follow the search, and the model is where it ended."""
    aim, search = model, first
    for _ in range(ROUNDS):
        # If the histogram further on is too large, one for the present bandwidths still gains some.
        if not (binned := aim.binned() or (aim is not model and model.binned())):
            break
        found, report = search(binned.replace(params=model.params))
        model, search = model.replace(params=found.params), again
        histogram = binned.sample.histogram
        params, (low, high), frame = to_host((found.params, histogram.limits, histogram.frame))
        sides = {
            key: 1.0 * (p > high[key] - TOUCHING) - (p < low[key] + TOUCHING)
            for key, p in params.items()
        }
        strayed = [abs(params[key] - start) > NEARBY for key, start in frame.items()]
        if not (report.converged and any(map(np.any, [*sides.values(), *strayed]))):
            return model, report
        aim = model.replace(params=to_device({k: params[k] + ONWARD * sides[k] for k in params}))
    return model, None
