"""Regression by maximum likelihood, with standard errors. Each model has one file."""
