"""The live service: sources, turns, judging and delivery, joined only through the store."""
