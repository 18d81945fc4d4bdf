"""The live learner: ask, act, tell, and the file that keeps it."""
