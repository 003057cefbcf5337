"""Reads the event files that a command is given, and reports the rows that it rejects."""
