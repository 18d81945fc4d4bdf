"""Strategies: a module per method, composed from the pieces in `parts`."""
