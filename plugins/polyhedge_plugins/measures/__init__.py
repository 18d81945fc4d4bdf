"""Measures beyond regret against the best fixed member."""
