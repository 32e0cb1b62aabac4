"""The engine on SecretFlow's SPU, for two parties alone."""
