"""From plain config values to components, and back."""
