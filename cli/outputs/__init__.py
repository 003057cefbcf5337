"""Writes output files atomically, and never replaces a file that marketrank did not write."""
