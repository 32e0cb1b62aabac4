"""Training a linear model on secret shares."""
