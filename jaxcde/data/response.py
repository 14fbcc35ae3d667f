"""What a response's values say of it: counts, atoms, a bound at zero, and a scale that suits it."""

from typing import Any, NamedTuple

import numpy as np

from jaxcde.engine.arrays import namespace

MAX_COUNT = 2**23  # Beyond it, float32 has no half-integers.
EXCESS = 4  # An atom holds over so many times the rows of any value near it.
NEAR, LEAST_SHARE = 0.1, 0.005  # The share of the other rows that is near, and an atom's least.
VARIED_COUNTS = 10  # With fewer other counts, a common one needs no probability of its own.
WIDE_RATIO = 300  # Between the 95% and the 5% point of |y|, from which y spans many magnitudes.
HEADROOM, FINEST = 1e8, 1e-16  # Of such a y, the most and the least that count, over its unit.
JUDGED, TRIMMED = 512, 0.01  # The order statistics that judge a warp, and the share left aside.
CROWD = 0.05  # A warp is linear over at least this share of the distinct values.
WIDTHS = 24  # That are tried for each centre.
GOLDEN = (5**0.5 - 1) / 2
CHANCE = 4  # Nats in all that a warp may gain by chance.


class Nature(NamedTuple):
    counts: bool
    atoms: Any
    support: Any


def inferred(y: np.ndarray, censored: np.ndarray, given: Nature, kind_given: bool) -> Nature:
    """What is not `given`, from the live rows."""
    counts, atoms, support = given
    low, high = (-np.inf, np.inf) if support is None else support[:, 0]
    if not kind_given and not -np.inf < low < 0:
        counts = bool(y.min() == 0 and y.max() < MAX_COUNT and (y == np.round(y)).all())
    if atoms is None:
        values, sizes = np.unique(y[censored == 0], return_counts=True)
        # A row that is censored towards an end may lie at it.
        ends = [
            end
            for end, side in ((y.min(), -1), (y.max(), 1))
            if side not in censored and not censored[y == end].any() and _heaped(sizes[::-side])
        ]
        atoms = ends if len(values) - len(ends) >= (VARIED_COUNTS if counts else 2) else []
    if support is None:
        low = 0.0 if 0 <= y.min() <= y.std() and not counts else low
        low, high = (e if e in atoms else b for e, b in ((y.min(), low), (y.max(), high)))
        support = np.array([[low], [high]]) if np.isfinite([low, high]).any() else None
    return Nature(counts, atoms, support)


def _heaped(sizes: np.ndarray) -> bool:
    """Whether the first value holds far more rows than rounding explains."""
    others = sizes[1:]
    near = others[: max(3, np.searchsorted(others.cumsum(), NEAR * others.sum()))]
    return bool(sizes[0] > max(EXCESS * near.max(initial=1), LEAST_SHARE * others.sum()))


def wide_unit(y: np.ndarray) -> float | None:
    """If y spans many orders of magnitude, a unit in which float32 holds them all."""
    sizes = abs(y[y != 0])
    low, middle, high = np.quantile(sizes, [0.05, 0.5, 0.95], method="nearest")
    return max(middle, sizes.max() / HEADROOM) if high > WIDE_RATIO * low else None


def best_warp(
    y: np.ndarray, x: np.ndarray, unit: float | None, least_gain: float
) -> tuple[float, ...]:
    """The centre and the width at which asinh((y − centre)/width) has the likeliest normal noise.

    There are none unless that gains so many nats a row. A y with a `wide_unit` needs no gain, and
    has its centre at 0. The noise is the step to the row nearest in `x`, or with no x to the mean.
    """
    order = np.lexsort((x.sum(1), y))
    levels = np.linspace(TRIMMED, 1 - TRIMMED, min(JUDGED, len(y)))
    rows, distinct = order[np.unique(np.round(levels * (len(y) - 1)).astype(int))], np.unique(y)
    judged, x = y[rows], x[rows].astype(float)
    if judged[0] == judged[-1]:
        return ()
    squares = (x * x).sum(1) - 2 * x @ x.T
    own = np.isclose(squares, np.diag(squares)[:, None]) & (judged == judged[:, None])
    nearest = np.where(own, np.inf, squares).argmin(1)
    # A tie is spread over the step to the next value, or a warp would peak on it.
    tied, steps = np.diff(judged, prepend=np.nan) == 0, np.diff(distinct, append=np.inf)
    steps = np.minimum(steps, np.roll(steps, 1))[np.searchsorted(distinct, judged)]
    judged = judged + tied * steps * (np.arange(len(rows)) * GOLDEN % 1 - 0.5)

    def log_noise(t: np.ndarray) -> np.ndarray:
        return np.log((t - t[..., nearest] if x.shape[1] else t).std(-1))

    crowd = min(
        max(3, int(CROWD * len(distinct))) if not (unit and x.shape[1]) else 1, len(distinct) - 1
    )
    best: tuple[Any, tuple[float, ...]] = (
        log_noise(judged) - (-np.inf if unit else least_gain + CHANCE / len(y)),
        (),
    )
    # A bend among the rows would suit their margin, and distort a trend.
    for centre in [0.0] if unit else np.quantile(y, np.linspace(0, 1, 2 if x.shape[1] else 5)):
        least = max(np.partition(abs(distinct - centre), crowd)[crowd], FINEST * (unit or 0))
        steps = judged - centre
        widths = np.geomspace(least, abs(steps).max(), WIDTHS)[:, None]
        losses = log_noise(np.arcsinh(steps / widths)) + np.log(np.hypot(steps, widths)).mean(1)
        best = min(best, (losses.min(), (float(centre), float(widths[losses.argmin(), 0]))))
    return best[1]


def follow_up(z: Any, live: Any, censored: Any, counts: bool) -> Any:
    """Where all that is known of y ends, below and above: infinite if a seen row lies there."""
    xp, ends = namespace(z, live, censored), []
    for side in (-1, 1):
        out, seen = (
            xp.max(side * z, where=live & rows, initial=-np.inf)
            for rows in (censored == side, censored != side)
        )
        end = xp.maximum(out - 0.5, seen + 0.5) if counts else out
        ends.append(side * xp.where(out >= seen, end, np.inf))
    return xp.stack(ends)
