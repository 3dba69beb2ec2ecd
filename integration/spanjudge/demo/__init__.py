"""A small but real RAG app, and the live loop around it."""

PROJECT = "spanjudge-demo"
