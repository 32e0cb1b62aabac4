"""Regressions on secret shares."""
