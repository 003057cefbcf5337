"""`purge`: deletes the events and outputs of one scope, from a state directory or a cluster."""

import asyncio
import signal
from functools import cache
from pathlib import Path

import typer

from ...state.journal import JOURNAL
from ...streams.config.settings import Settings
from ...streams.domains import DOMAIN_NAMES, create_registry
from ...streams.engine.admin.admin_requests import Purge
from ...streams.engine.embedded_runtime import EmbeddedRuntime, open_store
from ...streams.inputs.event_kind import get_shard_index
from ..console import escape_control_characters, stderr, stdout
from ..errors import CommandError
from ..session import require_state_or_brokers


def run_purge(
    domain_name: str,
    scope: str,
    state_directory: Path | None,
    brokers: str | None,
    settings: Settings,
    *,
    needs_confirmation: bool,
) -> None:
    """Purge `scope` from `state_directory` or from `brokers`. Raises `CommandError` if nothing of it is stored."""
    require_state_or_brokers(state_directory, brokers)
    if domain_name not in DOMAIN_NAMES:
        raise CommandError(f"expected one of the domains {', '.join(DOMAIN_NAMES)}, got {domain_name!r}")
    request = Purge(domain_name, scope.strip())
    location = state_directory or f"{settings.app_id} at {brokers}"
    scope_text = f'the {domain_name} scope "{escape_control_characters(request.scope)}"'
    if needs_confirmation:
        typer.confirm(f"Drop every event and score of {scope_text} from {location}, for good?", abort=True, err=True)
    if state_directory:
        was_stored = _purge_state_directory(request, state_directory, settings)
    else:
        was_stored = _purge_cluster(request, brokers or "", settings)
    if not was_stored:
        raise CommandError(f"{location} holds nothing of {scope_text}")
    stdout.print(f"Purged {scope_text}", soft_wrap=True)


def _purge_state_directory(request: Purge, state_directory: Path, settings: Settings) -> bool:
    """Apply `request`, and return whether the journal had any record of its scope."""
    registry = create_registry(settings)
    with open_store(state_directory, create=False) as store:
        runtime = EmbeddedRuntime(store, settings, registry)
        shard_index = get_shard_index(request.scope, runtime.shard_count)
        is_stored = any(
            request.matches_record(key, value, registry) for key, value in store.scan_records(shard_index, JOURNAL)
        )
        if is_stored:
            runtime.apply_admin_request(request, shard_index)
            store.sync_to_disk()
        return is_stored


def _purge_cluster(request: Purge, brokers: str, settings: Settings) -> bool:
    """Have a worker apply `request`, and return whether the journal had any record of its scope."""
    from ...streams.kafka.client.cluster import RETRIABLE_ERRORS, Cluster
    from ...streams.kafka.commands.journal_commands import purge_scope

    @cache  # Each condition is printed once.
    def print_wait_condition(condition: str) -> None:
        stderr.print(f"Waiting for {condition}")

    async def purge_until_signal() -> bool:
        cluster = Cluster(brokers, settings, create_registry(settings))
        task = asyncio.create_task(purge_scope(cluster, request, print_wait_condition))
        # A signal cancels the task instead of ending the process, so that the task can withdraw its request.
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        return await task

    try:
        return asyncio.run(purge_until_signal())
    except asyncio.CancelledError:
        raise CommandError("stopped, and the purge is taken back unless a worker had begun it") from None
    except RETRIABLE_ERRORS as error:
        raise CommandError(f"Kafka at {brokers} failed, so purge again before you send anything: {error!r}") from None
