"""Weights by the inverse probability of treatment, which are worked out and used in secret."""
