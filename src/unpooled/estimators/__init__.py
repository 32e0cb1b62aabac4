"""The scikit-learn estimators, and the other calls of the Python interface."""
