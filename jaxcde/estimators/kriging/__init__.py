"""The default of `fit`: an additive trend, kriging among the nearest rows, and kernels."""
