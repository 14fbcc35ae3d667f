"""Two learned estimators together. `fit` takes it for a response that is not one number."""

from typing import Any, Unpack

import numpy as np

from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.estimators.adaptive import AdaptiveKernel
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.full_bandwidth import FullBandwidth
from jaxcde.estimators.options import Options, assemble, read_settings
from jaxcde.estimators.stack import Stack, stack
from jaxcde.estimators.trend import TrendKernel


@usual_modes()
def ensemble(x: Data, y: Data, *, shares: Any = None, **options: Unpack[Options]) -> Stack:
    """A `stack` of `adaptive_kernel` and `trend_kernel`, at equal shares until it is tuned.

    With `groups` or `lags`, `full_bandwidth` takes the place of `trend_kernel`. A response that is
    not one continuous column gets `full_bandwidth` and `double_kernel`. `bandwidths` is a tuple
    with one dictionary for each member.
    """
    sample, given = FullBandwidth.read(x, y, options), options.get("bandwidths")
    given = (None, None) if given is None else given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ValueError(
            "bandwidths must be a tuple of two dictionaries, one for each member. For a single "
            "bandwidth, pass `fit` another estimator, such as double_kernel."
        )
    first, second = (options | {"bandwidths": each} for each in given)
    members: list[Any]
    if sample.y.scalar:
        kind = TrendKernel if sample.groups is None else FullBandwidth
        members = [AdaptiveKernel.recorded(sample, first), kind.recorded(sample, second)]
    else:
        settings = read_settings(DoubleKernel, second)
        members = [
            FullBandwidth.on(sample, first),
            assemble(DoubleKernel, sample, settings, second),
        ]
    return stack(members, np.ones(2) if shares is None else shares)
