"""What the estimators are built from: options, windows, left-out sums and lattices."""
