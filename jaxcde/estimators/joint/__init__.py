"""`joint_mixture`, the default for a vector y."""
