"""Online learners that are handed from party to party: the Perceptron and Pegasos."""
