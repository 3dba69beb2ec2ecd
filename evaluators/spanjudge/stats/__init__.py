"""Statistics as pure functions and plain state: no files, no clock, no database."""
