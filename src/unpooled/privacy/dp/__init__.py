"""The `dp` level: clipping, noise, and the ledger of what each table has spent."""
