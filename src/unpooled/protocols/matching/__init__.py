"""Finding the ids that all parties share, when the columns are split."""
