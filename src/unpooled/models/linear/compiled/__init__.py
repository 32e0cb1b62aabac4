"""The loops that Numba compiles. They are imported only when a table is large enough."""
