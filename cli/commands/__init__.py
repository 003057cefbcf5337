"""The implementation of each command. A function that returns an `int` returns the exit code."""
