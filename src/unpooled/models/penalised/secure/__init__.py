"""The solvers of penalised models on secret shares."""
