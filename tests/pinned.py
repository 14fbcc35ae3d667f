"""The tuned models in tests/saved, and the questions whose answers tuned.json holds."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxcde as cde

N = 70
rng = np.random.default_rng(12)
TABLE = pd.DataFrame(
    {
        "age": 40 + 10 * rng.normal(size=N),
        "job": rng.choice(["clerk", "nurse", "smith"], N),
        "grade": pd.Categorical(rng.choice(["low", "high"], N), ["low", "mid", "high"], True),
        "hour": rng.uniform(0, 24, N),
        "size": rng.lognormal(size=N),
    }
)
WAGE = np.round(
    np.exp(TABLE["age"] / 30 + (TABLE["job"] == "nurse") / 2 + 0.4 * rng.normal(size=N)), 1
).to_numpy()
WEIGHTS = rng.uniform(0.3, 2, N) * (np.arange(N) != 5)
GROUPS = np.arange(N) // 3
FEW = TABLE[["age", "job"]]
PAIR = np.c_[WAGE, TABLE["size"]]
PAID = np.digitize(WAGE, [3, 5])
RICH = {"kinds": {"hour": cde.periodic(24)}, "weights": WEIGHTS, "support": (0, None)}
PLAIN = {"weights": WEIGHTS, "groups": GROUPS, "support": (0, 40)}

TUNED = {
    "double_kernel": lambda: cde.fit(TABLE, WAGE, cde.double_kernel, groups=GROUPS, **RICH),
    "quantile_copula": lambda: cde.fit(TABLE, WAGE, cde.quantile_copula, groups=GROUPS, **RICH),
    "reflected_copula": lambda: cde.fit(
        FEW, WAGE, cde.quantile_copula, kernel="biweight", boundary="reflection", lags=2, clip=1e-3
    ),
    "local_polynomial": lambda: cde.fit(FEW, WAGE, cde.local_polynomial, **PLAIN),
    "local_parametric": lambda: cde.fit(FEW, WAGE, cde.local_parametric, **PLAIN),
    "kernel_density": lambda: cde.fit(WAGE, None, cde.kernel_density, **PLAIN),
    "kernel_regression": lambda: cde.fit(
        FEW, WAGE, cde.kernel_regression, psi=jnp.log, degree=1, weights=WEIGHTS, groups=GROUPS
    ),
    "full_bandwidth": lambda: cde.fit(TABLE, WAGE, cde.full_bandwidth, groups=GROUPS, **RICH),
    "adaptive_kernel": lambda: cde.fit(TABLE, WAGE, cde.adaptive_kernel, lags=1, **RICH),
    "trend_kernel": lambda: cde.fit(TABLE, WAGE, cde.trend_kernel, **RICH),
    "ensemble": lambda: cde.fit(TABLE, WAGE, cde.ensemble, **RICH),
    "grouped_ensemble": lambda: cde.fit(FEW, WAGE, cde.ensemble, **PLAIN),
    "vector_ensemble": lambda: cde.fit(FEW, PAIR, cde.ensemble, weights=WEIGHTS),
    "ordered_ensemble": lambda: cde.fit(FEW, PAID, y_kind="ordered", weights=WEIGHTS),
    "stack": lambda: cde.select(
        cde.stack([cde.double_kernel(FEW, WAGE, **PLAIN), cde.adaptive_kernel(FEW, WAGE, **PLAIN)])
    )[0],
}
GAPS = TABLE.assign(
    age=TABLE["age"].mask(np.arange(N) % 7 == 1), job=TABLE["job"].mask(np.arange(N) == 9, "cook")
)
SINCE_VERSION_2 = {
    "local_kriging": lambda: cde.fit(GAPS, WAGE, groups=GROUPS, **RICH),
    "joint_mixture": lambda: cde.fit(FEW, PAIR, weights=WEIGHTS),
    "variable_density": lambda: cde.fit(WAGE, **PLAIN),
}


def answers(name, model):
    x = TABLE[:6].assign(age=TABLE["age"][:6] + 1.5)
    out = {"loss": cde.loo_loss(model.params, model)}
    if name == "local_kriging":
        x = x.assign(age=GAPS["age"][:6] + 1.5, job=["nurse", "baker", None] * 2)
    if name.endswith("density"):
        return out | {"log_pdf": cde.log_pdf(model, WAGE[:6]), "mean": cde.mean(model)}
    out["mean"] = cde.mean(model, x)
    if name == "kernel_regression":
        return out
    several = model.sample.y.width > 1
    y = (PAIR if several else PAID if name == "ordered_ensemble" else WAGE)[:6]
    out["log_pdf"] = cde.log_pdf(model, x, y)
    if not several:
        out |= {"cdf": cde.cdf(model, x, y), "quantile": cde.quantile(model, x, [0.1, 0.5, 0.9])}
    return out
