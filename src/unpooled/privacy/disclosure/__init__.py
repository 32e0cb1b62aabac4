"""The disclosure check, which judges figures in secret before the exit opens them."""
