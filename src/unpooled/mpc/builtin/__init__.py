"""The built-in engine: two holders of additive shares, and a dealer. See docs/engine.md."""
