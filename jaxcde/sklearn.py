"""A scikit-learn estimator. It needs the extra `sklearn`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import jax
import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import jaxcde as cde
from jaxcde.estimators.default import default

__all__ = ["ConditionalDensity"]

_is_frame = nw.dependencies.is_into_dataframe


class ConditionalDensity(DensityMixin, BaseEstimator):
    """The density of y given X, tuned by `jaxcde.fit`. The fitted model is `model_`.

    The parameters are those of `fit`, and `options` holds any others. With `tune=False` the
    `bandwidths` stay as given, for a search of your own. Frames keep their categories.

    >>> from sklearn.model_selection import cross_val_score
    >>> x, y = map(np.asarray, cde.simulate.bimodal().sample(jax.random.key(0), 300))
    >>> cross_val_score(ConditionalDensity(cde.double_kernel), x[:, None], y, cv=3).shape
    (3,)
    """

    def __init__(
        self,
        estimator: Callable[..., cde.Model] | None = None,
        *,
        tune: bool = True,
        bandwidths: Any = None,
        fixed: Collection[str] = (),
        kernel: str | cde.Kernel | None = None,
        kinds: Any = None,
        y_kind: Any = None,
        support: tuple[Any, Any] | None = None,
        max_steps: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.estimator, self.tune, self.max_steps = estimator, tune, max_steps
        self.bandwidths, self.fixed, self.kernel = bandwidths, fixed, kernel
        self.kinds, self.y_kind, self.support, self.options = kinds, y_kind, support, options

    def fit(
        self, X: Any, y: Any, weights: Any = None, groups: Any = None, censored: Any = None
    ) -> Self:
        """`weights` are sampling weights. They are not `sample_weight`, which counts rows."""
        checks = {"multi_output": True, "ensure_min_samples": 2, "y_numeric": False}
        X, numbers = validate_data(self, X, y, **checks, **self._reading(X))
        y = y if nw.dependencies.is_into_series(y) or _is_frame(y) else numbers  # With its levels.
        names = "bandwidths", "kernel", "kinds", "y_kind", "support"
        given = {name: getattr(self, name) for name in names} | {
            "weights": weights,
            "groups": groups,
            "censored": censored,
        }
        if self.tune:
            given |= {"fixed": self.fixed or None, "max_steps": self.max_steps}
        options = dict(self.options or {}) | {k: v for k, v in given.items() if v is not None}
        if self.tune:
            self.model_ = cde.fit(X, y, self.estimator, **options)
        else:
            self.model_ = (self.estimator or default)(X, y, **options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of y, or the likeliest level of an unordered or a text response."""
        X, (column, *others) = self._query(X), self.model_.sample.y.columns
        if not others and (column.kind == "unordered" or not column.held):
            return np.array(cde.modes(self.model_, X, max_count=1).locations[:, 0])
        return np.array(cde.mean(self.model_, X))

    def predict_distribution(self, X: Any) -> cde.Distribution:
        """The whole distribution at each row, as `jaxcde.predict` gives it."""
        X = self._query(X)
        return cde.predict(self.model_, X)

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """A column for each level."""
        X = self._query(X)
        return np.array(cde.quantile(self.model_, X, quantiles))

    def log_density(self, X: Any, y: Any, censored: Any = None) -> np.ndarray:
        """log f(y|x) for each row, or for a `censored` one the log of its probability."""
        X, score = self._query(X), cde.diagnostics.log_score
        return -np.asarray(score(self.model_, X, y, censored=censored, per_row=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> float:
        """The mean log-density. Higher is better."""
        return float(np.average(self.log_density(X, y, censored), weights=sample_weight))

    def sample(self, X: Any, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws of y, with shape (n_samples, rows)."""
        X, key = self._query(X), jax.random.key(check_random_state(random_state).randint(2**31))
        return np.array(cde.sample(key, self.model_, X, n_samples))

    def _reading(self, X: Any) -> dict[str, Any]:
        if _is_frame(X):
            return {"skip_check_array": True}
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        return {"dtype": "numeric" if self.kinds is None else None, "ensure_all_finite": finite}

    def _query(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **self._reading(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = self.estimator in (None, cde.local_kriging)
        return tags
