"""The default of `fit`."""

from typing import Any, Unpack

import numpy as np

from jaxcde.estimators.adaptive import AdaptiveKernel, y_knots
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.full_bandwidth import FullBandwidth
from jaxcde.estimators.stack import Stack, stack
from jaxcde.estimators.trend import build_trend
from jaxcde.smoothing.learned import assemble_learned, read_learned
from jaxcde.smoothing.options import Options, assemble, read_settings


def ensemble(x: Any, y: Any, *, shares: Any = None, **options: Unpack[Options]) -> Stack:
    """A `stack` of `adaptive_kernel` and `trend_kernel`, at equal shares until it is tuned.

    With `groups` or `lags`, `full_bandwidth` takes the place of `trend_kernel`. A response that is
    not one continuous column gets `full_bandwidth` and `double_kernel`. `bandwidths` is a tuple
    with one dictionary for each member.
    """
    sample, given = read_learned(x, y, options), options.get("bandwidths")
    given = (None, None) if given is None else given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ValueError(
            "bandwidths must be a tuple of two dictionaries, one for each member. For a single "
            "bandwidth, pass `fit` another estimator, such as double_kernel."
        )
    first, second = (options | {"bandwidths": each} for each in given)
    members: list[Any]
    if [column.continuous for column in sample.y.columns] == [True]:
        members = [assemble_learned(AdaptiveKernel, sample, first, y_knots=y_knots(sample))]
        plain = sample.groups is None
        members.append(
            build_trend(sample, second)
            if plain
            else assemble_learned(FullBandwidth, sample, second)
        )
    else:
        members = [assemble_learned(FullBandwidth, sample, first)]
        members.append(assemble(DoubleKernel, sample, read_settings(second), second))
    shared = members[0].sample.replace(valid=members[0].sample.valid & members[1].sample.valid)
    return stack(
        [member.replace(sample=shared) for member in members],
        np.ones(2) if shares is None else shares,
    )
