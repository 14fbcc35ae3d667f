"""Distributions of y, and all that can be asked of them. They know no estimator."""
