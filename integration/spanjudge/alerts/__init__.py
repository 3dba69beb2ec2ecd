"""Telling people about incidents: the words, and the channels that carry them."""
