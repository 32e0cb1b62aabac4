"""Statistical methods, each written once for NumPy's arrays and for secret ones."""
