"""Losses, passes and optimisers: arithmetic on arrays, with no file, socket or clock."""
