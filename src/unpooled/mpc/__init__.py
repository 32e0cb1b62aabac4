"""Arithmetic on secret shares, and the process in which SPU does it."""
