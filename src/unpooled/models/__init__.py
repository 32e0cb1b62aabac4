"""Kinds of model. Each is one folder, and one line in `registry`."""
