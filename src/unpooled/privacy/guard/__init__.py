"""The `guarded` level: it keeps back the rows and the releases that would single out a row."""
