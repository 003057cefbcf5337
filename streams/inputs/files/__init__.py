"""Readers for event files: CSV, TSV, JSON and Parquet. `reader.read_file_chunks` is the entry point."""
