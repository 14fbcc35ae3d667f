"""A table of models' scores on the same rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcde.data.frames import frame
from jaxcde.diagnostics.rows import shares_of
from jaxcde.diagnostics.scores import log_score
from jaxcde.engine.arrays import to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.model import Model, check_model


class Comparison(NamedTuple):
    """A row for each model, the best first."""

    model: list[str]
    score: np.ndarray
    error: np.ndarray  # The score's standard error.
    gap: np.ndarray  # From the best.
    gap_error: np.ndarray  # Row by row the scores move together, so this is often much smaller.

    def to_frame(self, backend: str = "pandas") -> Any:
        """In "pandas", "polars" or "pyarrow"."""
        return frame(self._asdict(), backend)

    def __repr__(self) -> str:
        width = max(map(len, ["model", *self.model]))
        lines = [f"{'model':{width}}{'score':>12}{'±':>10}{'gap':>12}{'±':>10}"]
        lines += [
            f"{m:{width}}{s:12.5g}{e:10.2g}{g:12.3g}{f:10.2g}" for m, s, e, g, f in zip(*self)
        ]
        return "\n".join(lines)


@usual_modes()
def compare(
    models: Mapping[Any, Model] | Sequence[Model],
    x: Any = None,
    y: Any = None,
    *,
    score: Callable[..., Any] = log_score,
    censored: Any = None,
    weights: Any = None,
) -> Comparison:
    """Each model's `score` and its gap to the best, with standard errors.

    By leave-one-out the models must share their rows, and the errors allow for groups and lags.
    It cannot be traced.
    """
    if not models:
        raise ValueError("models is empty. Pass a list of models, or a dictionary of them by name.")
    named = isinstance(models, Mapping)
    members = [check_model(m) for m in (models.values() if isinstance(models, Mapping) else models)]
    names = (
        [str(name) for name in models]
        if named
        else [f"{k}: {m.name}" for k, m in enumerate(members)]
    )
    if x is None and not all(_same_rows(members[0], model) for model in members):
        raise ValueError("These models have different rows or weights. Pass held-out x and y.")
    options = {} if censored is None else {"censored": censored}
    rows = np.array([score(model, x, y, per_row=True, **options) for model in members], float)
    shares = np.asarray(shares_of(members[0], rows.shape[1], x is not None, weights), float)
    unit = to_host(members[0].sample).units() if x is None else np.arange(len(shares))
    rows, unit, shares = rows[:, shares > 0], unit[shares > 0], shares[shares > 0]
    if missing := np.isnan(rows).any(0).sum():
        raise ValueError(f"{missing:,} row(s) have no score. Drop the rows with missing values.")
    count = len(np.unique(unit))

    def summary(terms: np.ndarray) -> tuple[Any, Any]:
        sums = np.bincount(unit, shares * (terms - terms @ shares))
        return terms @ shares, np.sqrt(np.divide(sums @ sums * count, count - 1))

    order = np.argsort(rows @ shares)
    with np.errstate(invalid="ignore", divide="ignore"):  # An infinite score has no error.
        table = [summary(rows[k]) + summary(rows[k] - rows[order[0]]) for k in order]
    return Comparison([names[k] for k in order], *np.transpose(table))


def _same_rows(first: Model, second: Model) -> bool:
    a, b = ([m.sample.y.rows(), to_host(m.sample).probabilities] for m in (first, second))
    return all(
        p.shape == q.shape and np.allclose(p, q, 1e-4, 1e-5 * np.std(p)) for p, q in zip(a, b)
    )
