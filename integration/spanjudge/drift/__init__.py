"""Watching live scores for change, and replaying a file of scores through the same detector."""
