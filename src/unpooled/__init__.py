"""Train the model that the pooled table would give, without pooling the tables."""
