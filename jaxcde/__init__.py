"""Kernel conditional density estimation in JAX."""

import importlib
from types import ModuleType

from jaxcde import asymptotics, diagnostics, kernels, rules, simulate
from jaxcde.data.columns import periodic
from jaxcde.distributions.density import Density
from jaxcde.distributions.distribution import Distribution, Modes, Region, Regions
from jaxcde.distributions.knots import Interval
from jaxcde.engine.pytree import static
from jaxcde.estimators.adaptive import adaptive_kernel
from jaxcde.estimators.base import Estimator
from jaxcde.estimators.density import kernel_density
from jaxcde.estimators.double_kernel import double_kernel
from jaxcde.estimators.ensemble import ensemble
from jaxcde.estimators.full_bandwidth import full_bandwidth
from jaxcde.estimators.joint.model import joint_mixture
from jaxcde.estimators.kriging.model import local_kriging
from jaxcde.estimators.local_parametric import local_parametric
from jaxcde.estimators.local_polynomial import local_polynomial
from jaxcde.estimators.options import Options
from jaxcde.estimators.quantile_copula import quantile_copula
from jaxcde.estimators.regression import kernel_regression
from jaxcde.estimators.stack import stack
from jaxcde.estimators.trend import trend_kernel
from jaxcde.files.archive import load, save
from jaxcde.fitting import fit
from jaxcde.inference.bootstrap import bootstrap
from jaxcde.inference.certainty import certainty_band
from jaxcde.inference.confidence import confidence_band
from jaxcde.inference.curves import Band
from jaxcde.inference.effects import effect
from jaxcde.inference.hypotheses import Verdict, covariate_test, group_test, independence_test
from jaxcde.kernels import Kernel
from jaxcde.model import Model
from jaxcde.queries.copula import copula_density
from jaxcde.queries.density import cdf, log_pdf, pdf
from jaxcde.queries.exact import left_out, predict
from jaxcde.queries.moments import (
    covariance,
    effective_size,
    expect,
    mean,
    moment_density,
    slope,
    variance,
)
from jaxcde.queries.quantiles import hdr, modes, quantile, sample
from jaxcde.selection.losses import Loss, loo_loss
from jaxcde.selection.search import Report
from jaxcde.selection.select import select

__all__ = [
    "Band",
    "Density",
    "Distribution",
    "Estimator",
    "Interval",
    "Kernel",
    "Loss",
    "Model",
    "Modes",
    "Options",
    "Region",
    "Regions",
    "Report",
    "Verdict",
    "adaptive_kernel",
    "asymptotics",
    "bootstrap",
    "cdf",
    "certainty_band",
    "confidence_band",
    "copula_density",
    "covariance",
    "covariate_test",
    "diagnostics",
    "double_kernel",
    "effect",
    "effective_size",
    "ensemble",
    "expect",
    "fit",
    "full_bandwidth",
    "group_test",
    "hdr",
    "independence_test",
    "joint_mixture",
    "kernel_density",
    "kernel_regression",
    "kernels",
    "left_out",
    "load",
    "local_kriging",
    "local_parametric",
    "local_polynomial",
    "log_pdf",
    "loo_loss",
    "mean",
    "modes",
    "moment_density",
    "pdf",
    "periodic",
    "predict",
    "quantile",
    "quantile_copula",
    "rules",
    "sample",
    "save",
    "select",
    "simulate",
    "slope",
    "stack",
    "static",
    "trend_kernel",
    "variance",
]


def __getattr__(name: str) -> ModuleType:
    """The adapters load their libraries, so they wait until they are asked for."""
    if name not in ("numpyro", "plot", "sklearn"):
        raise AttributeError(f"module 'jaxcde' has no attribute {name!r}")
    return importlib.import_module(f"jaxcde.{name}")
