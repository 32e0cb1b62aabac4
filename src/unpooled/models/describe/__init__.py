"""The baseline table: counts, missing cells, means, spreads and quartiles."""
