"""The exit codes of the commands, and the error that ends a command with a one-line message."""

EXIT_OK = 0
EXIT_PROBLEMS_FOUND = 1
"""A scope failed, a server stalled, or `doctor` found a problem."""
EXIT_ERROR = 2
EXIT_ALL_REJECTED = EXIT_ERROR
EXIT_SOME_REJECTED = 3


class CommandError(Exception):
    """The command cannot run as requested. `open_session` prints the message and exits with `EXIT_ERROR`."""


def get_rejection_exit_code(accepted_count: int, rejected_count: int) -> int:
    """Return the exit code of a command that accepted and rejected these numbers of records."""
    if not rejected_count:
        return EXIT_OK
    return EXIT_SOME_REJECTED if accepted_count else EXIT_ALL_REJECTED
