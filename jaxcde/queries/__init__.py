"""What can be asked of a model.

Each function puts its question to the model's `Distribution`. Rows are observations, a
single point or a scalar level drops its axis, and a NaN gives NaN in its own place.
"""
