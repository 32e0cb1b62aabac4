"""The built-in engine for two parties alone, on oblivious transfer. See docs/engine.md.

Every protocol here runs in both directions at once. Each party is the chooser in one direction and
the sender in the other, so the two run the same code, and their messages have the same shapes.
"""
