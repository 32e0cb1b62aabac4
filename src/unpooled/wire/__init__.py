"""What travels between parties, as bytes."""
