"""Trees on split columns, whose rows exist only as secret shares."""
