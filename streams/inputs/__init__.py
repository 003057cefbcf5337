"""Decodes records from topics, HTTP bodies and files into validated frames, and describes those it rejects."""
