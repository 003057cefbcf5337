"""Prints the result of `replay`: the line of counts on standard output, and the notices on standard error."""

from pathlib import Path

from ...streams.engine.embedded_runtime import EmbeddedRuntime
from ...streams.inputs.dead_letters import DEAD_LETTER_TOPIC
from ..console import print_notice, stderr, stdout
from ..inputs.input_reader import InputCounts
from ..reports.formatting import format_count
from .run_notices import RunNotices
from .window_notices import print_future_outliers, print_retained_events

_MAX_SCOPE_NOTICES = 10


def print_row_counts(
    input_counts: InputCounts, *, duplicate_count: int = 0, expired_count: int = 0, erased_count: int = 0
) -> None:
    """Print the line that puts each input row in one class. The keywords count valid rows that were removed."""
    accepted_count = max(0, input_counts.accepted_count - duplicate_count - expired_count - erased_count)
    entries = [f"{accepted_count:,} accepted", f"{duplicate_count:,} repeated", f"{expired_count:,} expired"]
    if erased_count:
        entries.append(f"{erased_count:,} erased")
    entries.append(input_counts.describe_rejections())
    stdout.print(", ".join(entries), soft_wrap=True)


def print_replay_summary(
    runtime: EmbeddedRuntime,
    input_counts: InputCounts,
    run_notices: RunNotices,
    output_directory: Path,
    withheld_count: int,
) -> None:
    """Print the counts and all notices. `runtime` must have settled.

    `withheld_count` is the number of rejected rows that got no dead letter, because they name an erased person.
    """
    _print_removals(runtime, input_counts)
    print_future_outliers(runtime)
    for runner in runtime.runners.values():
        runner.shard.log_unmatched_scopes()
    if input_counts.rejected_count:
        path = output_directory / f"{DEAD_LETTER_TOPIC}.jsonl"
        exception = f" Left out, because they name an erased person: {withheld_count:,}." if withheld_count else ""
        stderr.print(f"Each refused row is in {path}, with its reason.{exception}")
    _print_unmatched_erasure_scopes(runtime)
    for notice in run_notices.list_notices(runtime.scopes):
        print_notice(notice)
    _print_scope_notices(runtime)
    for failure in runtime.failed_scopes:
        print_notice(
            f"The {failure['part']} of the {failure['domain']} scope {failure['scope']!r} failed: "
            "its outputs are not up to date."
        )


def _print_removals(runtime: EmbeddedRuntime, input_counts: InputCounts) -> None:
    # The keys are the cause, and whether the rows were added by this run.
    removed_counts = runtime.removed_row_counts
    # If stream time moved ahead and back again, events expired and were then readmitted.
    readmitted_count = sum(runner.shard.readmitted_count for runner in runtime.runners.values())
    expired_count = max(0, removed_counts["expired", True] - readmitted_count)
    earlier_expired_count = removed_counts["expired", False]
    print_row_counts(
        input_counts,
        duplicate_count=removed_counts["repeated", True],
        expired_count=expired_count,
        erased_count=removed_counts["erased", True],
    )
    if earlier_expired_count:
        print_notice(f"{earlier_expired_count:,} events of earlier runs expired too.")
    if expired_count or earlier_expired_count:
        print_retained_events(runtime)


def _print_unmatched_erasure_scopes(runtime: EmbeddedRuntime) -> None:
    scope_keys = runtime.list_unmatched_erasure_scopes()
    for scope_key in scope_keys[:_MAX_SCOPE_NOTICES]:
        field, _, name = scope_key.partition("/")
        print_notice(
            f"An erasure names the {field} {name!r}, which has no events, so it has erased nothing. "
            f"Check the spelling, or leave out {field} to erase in every scope."
        )
    if len(scope_keys) > _MAX_SCOPE_NOTICES:
        print_notice(f"Further such scopes: {len(scope_keys) - _MAX_SCOPE_NOTICES:,}.")


def _print_scope_notices(runtime: EmbeddedRuntime) -> None:
    notices = [
        notice for scope in runtime.scopes for notice in scope.domain.list_scope_notices(scope.name, scope.processor)
    ]
    for notice in notices[:_MAX_SCOPE_NOTICES]:
        print_notice(notice)
    if len(notices) > _MAX_SCOPE_NOTICES:
        print_notice(f"And {format_count(len(notices) - _MAX_SCOPE_NOTICES, 'more notice')}.")
