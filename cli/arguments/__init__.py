"""The Typer declarations: the arguments, options and help text of every command.

A command imports its implementation only when it runs, so `--help` does not wait for NumPy, numba or Kafka.
"""
