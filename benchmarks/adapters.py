"""What the adapters add to the call beneath them, on 10,000 rows.

python benchmarks/adapters.py
"""

import jax
import numpy as np
import pandas as pd
from common import header, race, row, wavy

import jaxcde as cde

KEY = jax.random.key(0)
x, y = wavy(10_000, 2)
frame = pd.DataFrame(x, columns=["a", "b"])
adapter = cde.sklearn.ConditionalDensity(cde.double_kernel)
model = adapter.fit(x, y).model_
named = cde.sklearn.ConditionalDensity(cde.double_kernel).fit(frame, y)
law = cde.numpyro.ConditionalDensity
PAIRS = {
    "`fit`": (lambda: adapter.fit(x, y).model_, lambda: cde.fit(x, y, cde.double_kernel)),
    "`predict`": (lambda: adapter.predict(x), lambda: cde.mean(model, x)),
    "`predict`, a frame": (lambda: named.predict(frame), lambda: cde.mean(named.model_, frame)),
    "`score`": (lambda: adapter.score(x, y), lambda: np.mean(cde.log_pdf(model, x, y))),
    "`log_prob`": (lambda: law(model, x).log_prob(y), lambda: cde.log_pdf(model, x, y)),
    "`sample`": (lambda: law(model, x).sample(KEY), lambda: cde.sample(KEY, model, x)),
}

header("`double_kernel`, warm", "adapter, ms", "the call beneath, ms", "added")
for name, calls in PAIRS.items():
    _, (outer, inner) = race(*calls, rounds=9)
    row(name, outer * 1e3, inner * 1e3, f"{outer / inner - 1:+.1%}")
