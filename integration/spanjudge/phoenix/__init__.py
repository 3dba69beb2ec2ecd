"""Arize Phoenix: its REST API, the tail on its spans, annotations, and the embedded server."""
