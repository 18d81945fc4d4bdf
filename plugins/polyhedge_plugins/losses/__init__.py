"""Loss sources."""
