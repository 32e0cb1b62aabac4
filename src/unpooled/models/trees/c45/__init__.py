"""C4.5 (Quinlan, 1993), with the correction for thresholds of its release 8 (Quinlan, 1996)."""
