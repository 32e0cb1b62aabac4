"""Gradient boosting (Friedman, 2001), by Newton steps on histograms (Chen and Guestrin, 2016)."""
