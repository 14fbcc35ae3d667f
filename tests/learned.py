"""The learned estimators in dense float64, for continuous columns with no ties or outliers.

Nothing here is shared with the package. The trend is refitted for each row that it leaves out.
"""

import numpy as np
from scipy import special, stats


def standardiser(rows, weights):
    mean = np.average(rows, 0, weights)
    sd = np.sqrt(np.average((rows - mean) ** 2, 0, weights))
    return lambda values: (values - mean) / sd, sd


def gap(column):
    steps = np.sort(np.diff(np.sort(column)))
    return steps[(len(steps) - 1) // 2]


def warp(column, levels, params):
    """The learned map of one standardised column, and its slope."""
    knots = np.quantile(column, levels)
    spans = np.maximum(np.gradient(knots) / 2, max(gap(column), 0.02))
    log_weights, shifts, log_lengths = np.split(params[1:], 3)
    weights, places = np.exp(log_weights) * spans, knots + shifts * spans / 2
    lengths, line = spans * np.exp(log_lengths), np.exp(params[0])

    def raw(t):
        return line * t + np.arcsinh((np.asarray(t)[..., None] - places) / lengths) @ weights

    unit = (raw(1.0) - raw(-1.0)) / 2
    return (
        lambda t: (raw(t) - raw(0.0)) / unit,
        lambda t: (line + 1 / np.hypot(t[..., None] - places, lengths) @ weights) / unit,
    )


def squares(points, rows, lengths, mixing):
    matrix = np.where(np.eye(len(lengths)), 1, 0.3 * mixing)
    return (((points[:, None] - rows) / lengths @ matrix) ** 2).sum(2)


def covariates(x, at, h, weights):
    """The warped rows and points, and each point's shares of the rows."""
    standardise, sd = standardiser(x, weights)
    maps = [
        warp(column, [0.02, 0.5, 0.98], params)[0]
        for column, params in zip(standardise(x).T, h["shape"]["x_warp"])
    ]
    rows, points = (np.stack([f(c) for f, c in zip(maps, standardise(v).T)], 1) for v in (x, at))
    freedom = np.exp(h["shape"]["freedom"]) * (3 + x.shape[1])
    distances = squares(points, rows, h["x"] / sd, h["shape"]["mixing"])
    near = weights * (1 + distances / freedom) ** (-(freedom + 1) / 2)
    return rows, points, near / near.sum(1, keepdims=True)


def full_bandwidth(x, y, at_x, at_y, h, weights):
    shares = covariates(x, at_x, h, weights)[2]
    return (shares * stats.norm.pdf(at_y[:, None], y, h["y"])).sum(1)


def ridge_trend(rows, points, targets, shape, weights):
    """The trend at each point, and the rows' held-out residuals at that point's doubt."""
    n, d = rows.shape
    size = weights.sum() ** 2 / (weights**2).sum()
    weights = weights / weights.sum() * size
    ridge = 0.03 * np.exp(2 * shape["ridge"][0]) + 2e-4 + 2e-7 * size

    def bumps(at):
        lengths = 0.7 * np.sqrt(d) * np.exp(-shape["trend"])
        r = np.sqrt(5 * squares(at, rows, lengths, shape["trend_mixing"]) + 1e-8)
        return (1 + r + r * r / 3) * np.exp(-r)

    prior = bumps(rows) + 1e-4 * np.eye(n)

    def predict(at, weights):
        posterior = bumps(rows).T * weights @ bumps(rows) + ridge * prior
        solved = np.linalg.solve(posterior, bumps(at).T).T
        missed = 1 - (bumps(at) * np.linalg.solve(prior, bumps(at).T).T).sum(1)
        return solved @ bumps(rows).T @ (weights * targets), (solved * bumps(at)).sum(1), missed

    level, leverage, missed = predict(points, weights)
    fitted, own_leverage, own_missed = np.hstack(
        [predict(rows[[k]], weights * (np.arange(n) != k)) for k in range(n)]
    )
    doubt = 1 + leverage + missed / ridge
    own_doubt = 1 + weights * own_leverage + own_missed / ridge
    power = special.expit(shape["ridge"][1]) / 2
    return level, (targets - fitted) * (doubt[:, None] / own_doubt) ** power


def adaptive_kernel(x, y, at_x, at_y, h, weights):
    """With a trend if `h` has one. At paired points."""
    shape, (rows, points, shares) = h["shape"], covariates(x, at_x, h, weights)
    standardise, sd = standardiser(y, weights)
    to_scale, slope = warp(standardise(y), [0, 0.2, 0.5, 0.8, 1], shape["y_warp"][0])
    targets = to_scale(standardise(y)) - rows @ shape["slopes"] / 2
    level, residuals = 0.0, targets
    if "trend" in shape:
        level, residuals = ridge_trend(rows, points, targets, shape, weights)

    raw = shape["kernels"] + [0.5, 1.5, 2, -2, -2, 1, 4]
    keep, power = 1.1 * special.expit(raw[:2])
    stretch, wide, wider = np.exp(raw[4:])
    tails = special.expit(np.r_[raw[3], shape["stray"] - 4]) * [0.7, 0.2, 0.1]
    drift = (shares * residuals).sum(1)
    centre = level + points @ shape["slopes"] / 2 + special.expit(raw[2]) * drift
    residuals = residuals - drift[:, None]
    spread = (shares * residuals**2).sum(1) + 1e-8
    floor = (gap(standardise(y)) / 2 * (shares @ slope(standardise(y)))) ** 2 + 1e-9
    variances = (h["y"] / sd) ** 2 * ((spread[:, None] + stretch * residuals**2) / 0.1) ** power

    t = to_scale(standardise(at_y))
    means = centre[:, None] + keep * residuals
    kernels = shares * stats.norm.pdf(t[:, None], means, np.sqrt(variances + floor[:, None]))
    normals = [stats.norm.pdf(t, centre, np.sqrt(f * spread + floor)) for f in (wide, wider)]
    density = (1 - tails.sum()) * kernels.sum(1) + tails @ [*normals, stats.norm.pdf(t, 0, 2)]
    return density * slope(standardise(at_y)) / sd
