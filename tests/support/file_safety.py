"""Functions for the tests that check which files a command changes."""

import itertools

from support.events import OUTPUTS


def read_tree(directory):
    """Return the content and modification time of every file below `directory`, and None for each subdirectory."""
    return {
        path.relative_to(directory).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in directory.rglob("*")
    }


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def list_replay_file_names(file_format, output_names=OUTPUTS):
    """Return the names of the files that `replay --format file_format` writes."""
    return {"dead-letters.jsonl", *(f"{name}.{file_format}" for name in output_names)}


def fail_on_call(monkeypatch, owner, name, call_number, error):
    """Make call `call_number` of `owner.name` raise `error`. Calls are counted from 1."""
    original_function = getattr(owner, name)
    call_numbers = itertools.count(1)

    def call_or_fail(*arguments, **options):
        if next(call_numbers) == call_number:
            raise error
        return original_function(*arguments, **options)

    monkeypatch.setattr(owner, name, call_or_fail)
