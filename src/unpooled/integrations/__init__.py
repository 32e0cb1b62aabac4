"""Bridges to other engines and formats. Each needs an extra, and imports it only when used."""
