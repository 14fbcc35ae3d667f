"""What can be asked of a model.

Each function reads its arguments on the host and hands them to a compiled one. Rows are
observations, a single point or a scalar level drops its axis, and a NaN gives NaN in its own place.
"""
