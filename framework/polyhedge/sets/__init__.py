"""The decision set contract, and everything the core derives from it."""
