"""Linear models, on the columns or on their Fourier features."""
