"""Using a model and judging it: predictions, metrics, comparison and the report."""
