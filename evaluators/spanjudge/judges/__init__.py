"""Our own judges: the local one, the LLM one, and the client that every remote judge uses."""
