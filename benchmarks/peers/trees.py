"""Tree ensembles as conditional densities. Each returns quantiles at LEVELS, and log-densities."""

import lightgbm
import numpy as np
from quantile_forest import RandomForestQuantileRegressor
from scipy import special, stats

LEVELS = np.linspace(0.025, 0.975, 20)
FOLDS, KERNELS = 5, 2000
BOOSTING = {"learning_rate": 0.08, "feature_fraction": 0.7, "num_threads": 2, "verbose": -1}


def out_of_fold(x, target, test_x, **options):
    """Each training row from the folds without it, and the test rows from all."""
    folds, own, new = np.arange(len(x)) % FOLDS, np.empty(len(x)), []
    for held in folds == np.arange(FOLDS)[:, None]:
        booster = lightgbm.train(
            options | BOOSTING,
            lightgbm.Dataset(x[~held], target[~held]),
            num_boost_round=1500,
            valid_sets=[lightgbm.Dataset(x[held], target[held])],
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        own[held] = booster.predict(x[held])
        new.append(booster.predict(test_x))
    return own, np.mean(new, 0)


def box_cox(y):
    """A power of a positive y: the map, its inverse and its log slope."""
    if y.min() <= 0:
        return np.asarray, np.asarray, np.zeros_like
    unit = y.mean()
    power = np.clip(stats.boxcox_normmax(y / unit, method="mle"), 0, 1)
    return (
        lambda v: special.boxcox(np.maximum(v / unit, 1e-9), power),
        lambda t: unit * np.nan_to_num(special.inv_boxcox(t, power)),
        lambda v: (power - 1) * np.log(np.maximum(v / unit, 1e-9)) - np.log(unit),
    )


def boosted(x, y, test_x, test_y):
    """LightGBM for the mean and the spread, and a kernel density of the standardised residuals."""
    forward, back, log_slope = box_cox(y)
    fitted, mean = out_of_fold(x, forward(y), test_x, objective="l2")
    residuals = forward(y) - fitted
    sizes = abs(residuals) + abs(residuals).mean() / 1000
    fitted, spread = out_of_fold(x, sizes, test_x, objective="gamma", num_leaves=8)
    residuals /= fitted
    places = np.quantile(residuals, (np.arange(KERNELS) + 0.5) / KERNELS)
    silverman = 0.9 / 1.34 * stats.iqr(residuals) / len(y) ** 0.2
    kernels = stats.norm(places, silverman * np.sqrt(1 + places**2))
    logs = special.logsumexp(kernels.logpdf(((forward(test_y) - mean) / spread)[:, None]), 1)
    quantiles = back(mean[:, None] + np.outer(spread, np.quantile(residuals, LEVELS)))
    return quantiles, logs - np.log(KERNELS * spread) + log_slope(test_y)


def forest(x, y, test_x, test_y):
    def numbers(table):
        codes = {name: table[name].cat.codes for name in table.select_dtypes("category")}
        return table.assign(**codes).fillna(-1e9)

    options = {"min_samples_leaf": 3, "max_features": 0.4, "n_jobs": 2, "random_state": 0}
    model = RandomForestQuantileRegressor(**options).fit(numbers(x), y)
    return model.predict(numbers(test_x), LEVELS.tolist()), None
