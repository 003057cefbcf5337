"""The warnings that `replay` and `send` print about their input and its windows."""
