"""Active learning on feature matrices, using only NumPy, SciPy and scikit-learn."""
