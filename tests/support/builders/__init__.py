"""Builders and generators of test events, files and reports."""
