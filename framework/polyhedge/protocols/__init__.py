"""The contracts of strategies, feedback models, loss sources and measures."""
