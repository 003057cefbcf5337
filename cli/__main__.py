"""Runs the command as `python -m marketrank.cli`."""

from .main import main

main()
