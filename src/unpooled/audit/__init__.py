"""Measuring what a study gives away, by playing the parties against each other."""
