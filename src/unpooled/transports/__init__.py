"""Ways for envelopes to travel. A transport stores and lists opaque bytes."""
