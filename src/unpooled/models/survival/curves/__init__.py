"""Kaplan-Meier curves, with their medians and the log-rank test."""
