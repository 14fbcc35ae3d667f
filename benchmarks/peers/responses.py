"""Peers for zeros, counts, survival times and returns. Each takes training rows and test rows."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers.trees import box_cox, out_of_fold
from scipy import optimize, stats
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

LEVELS = (np.arange(400) + 0.5) / 400
POWER, DRAWS, DECAY = 1.5, 4000, 0.94


def hurdle(x, y, test_x):
    """A boosted classifier, and boosted location and scale for the rest: quantiles and P(0)."""
    zero = out_of_fold(x, 1.0 * (y == 0), test_x, objective="binary", num_leaves=8)[1]
    x, y = x[y > 0], y[y > 0]
    forward, back, _ = box_cox(y)
    fitted, mean = out_of_fold(x, forward(y), test_x, objective="l2", num_leaves=8)
    residuals = forward(y) - fitted
    sizes = abs(residuals) + abs(residuals).mean() / 1000
    fitted, spread = out_of_fold(x, sizes, test_x, objective="gamma", num_leaves=8)
    levels = (LEVELS - zero[:, None]) / (1 - zero[:, None])
    steps = np.quantile(residuals / fitted, np.maximum(levels, 0))
    return np.where(
        levels > 0, np.maximum(back(mean[:, None] + spread[:, None] * steps), 0), 0
    ), zero


def tweedie(x, y, test_x):
    """A boosted mean, with the dispersion that gives the observed share of zeros."""
    options = {"objective": "tweedie", "tweedie_variance_power": POWER, "num_leaves": 8}
    fitted, mean = out_of_fold(x, y, test_x, **options)
    factor = np.exp(
        optimize.brentq(
            lambda t: np.exp(-np.exp(t) * fitted ** (2 - POWER)).mean() - (y == 0).mean(), -30, 30
        )
    )
    rate, rng = factor * mean ** (2 - POWER), np.random.default_rng(0)
    shape = (2 - POWER) / (POWER - 1)
    draws = rng.gamma(shape * rng.poisson(rate, (DRAWS, len(rate))), mean / rate / shape)
    return np.quantile(draws, LEVELS, 0).T, np.exp(-rate)


def design(x, test_x):
    both = pd.get_dummies(pd.concat([x, test_x]), drop_first=True).astype(float)
    train = both[: len(x)]
    both = ((both - train.mean()) / train.std()).fillna(0).to_numpy()
    return both[: len(x)], both[len(x) :]


def negative_binomial(x, y, test_x, test_y):
    x, test_x = (sm.add_constant(each, has_constant="add") for each in design(x, test_x))
    *slopes, alpha = sm.NegativeBinomial(y, x).fit(disp=0, maxiter=500).params
    return stats.nbinom.logpmf(test_y, 1 / alpha, 1 / (1 + alpha * np.exp(test_x @ slopes)))


def boosted_poisson(x, y, test_x, test_y):
    mean = out_of_fold(x, y, test_x, objective="poisson", num_leaves=8)[1]
    return stats.poisson.logpmf(test_y, mean)


def _survival(model, x, y, censored, test_x, times):
    x, test_x = design(x, test_x)
    model.fit(x, Surv.from_arrays(~censored, y))
    curves = model.predict_survival_function(test_x, return_array=True)
    return curves[:, np.searchsorted(model.unique_times_, times, "right") - 1]


def cox(*arguments):
    return _survival(CoxPHSurvivalAnalysis(alpha=0.1), *arguments)


def survival_forest(*arguments):
    forest = RandomSurvivalForest(200, min_samples_leaf=15, n_jobs=2, random_state=0)
    return _survival(forest, *arguments)


def volatility(returns, decay=DECAY):
    """Exponentially weighted, from the days before each."""
    return pd.Series(returns**2).ewm(alpha=1 - decay).mean().shift().to_numpy() ** 0.5


def student(scale, returns, test_scale, levels):
    law = stats.t(*stats.t.fit(returns / scale))
    return np.outer(test_scale, law.ppf(levels))
