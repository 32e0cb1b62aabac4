"""The Perceptron and Pegasos on secret shares: one learner that reads the tables in turn."""
