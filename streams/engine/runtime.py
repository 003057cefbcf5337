"""The base class of the embedded runtime and the Kafka worker. The web routes depend only on this interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import merge
from typing import NotRequired, TypedDict

from ...models.columnar.frame import Frame
from ...state.store import Store
from ..config.settings import Settings
from ..inputs.dead_letters import DeadLetterPage
from ..inputs.event_kind import EventKind
from ..monitoring import metrics
from ..monitoring.failure_tracker import FailureTracker
from ..monitoring.watchdog import Watchdog
from ..version import VERSION
from .dead_letter_filter import DeadLetterFilter
from .domain_registry import DomainRegistry
from .maintenance.retention_limits import RetentionLimits
from .maintenance.scheduler import MaintenanceScheduler, Timer
from .restore_tracker import RestoreStatus, RestoreTracker
from .scope import Scope
from .settings_hash import SOURCES, hash_sources
from .shard_runner import ShardRunner


class UnavailableError(Exception):
    """A transient failure: the same request may succeed later."""


class Status(TypedDict):
    """`accepted` and `refused` count the input records of this process since it started."""

    settled: bool
    ready: bool
    problems: list[str]
    accepted: int
    refused: int
    unread: int | None
    lag_seconds: float
    owes_pass: bool
    owes_retraining: bool
    owes_scrub: bool
    domains: NotRequired[list[str]]  # During an upgrade, an older worker's status must still be read.
    shards: list[int]
    restoring: list[RestoreStatus]
    failed_scopes: list[dict[str, str]]
    stopped_topics: dict[str, str]
    unmatched_scopes: NotRequired[list[str]]
    unmatched_erasure_scopes: NotRequired[list[str]]
    ignored_keys: NotRequired[dict[str, dict[str, int]]]
    version: NotRequired[str]
    settings_hashes: NotRequired[dict[str, str]]
    differing_settings: NotRequired[list[str]]


class Runtime(ABC):
    """The shards that one process runs, their periodic maintenance, and their status."""

    def __init__(self, store: Store, settings: Settings, domains: DomainRegistry) -> None:
        self.store = store
        self.settings = settings
        self.domains = domains
        self.shard_count = 0
        """The number of shards of the whole deployment, or 0 until that is known."""
        self.runners: dict[int, ShardRunner] = {}
        """By shard index, the shards that this process has restored and is running."""
        self.restore_trackers: dict[int, RestoreTracker] = {}
        """By shard index, the shards that this process is restoring."""
        self.maintenance_scheduler = MaintenanceScheduler(store, self.runners, settings, domains)
        self.retention_limits = RetentionLimits(self.runners, settings, domains)
        self._retention_failures = FailureTracker("retention", expected_errors=(UnavailableError,))
        self.watchdog = Watchdog(self.get_progress, settings.watchdog_seconds)
        self.address = ""
        """The URL at which other workers reach the web routes of this process."""

    @property
    @abstractmethod
    def is_ready(self) -> bool:
        """Whether every shard that is assigned to this process is restored."""

    @property
    def timers(self) -> list[Timer]:
        """The periodic tasks of a live runtime."""
        return [*self.maintenance_scheduler.timers, (self.settings.refresh_seconds, self.apply_retention_limits)]

    @property
    def scopes(self) -> list[Scope]:
        """The scopes of all running shards."""
        return [scope for runner in self.runners.values() for scope in runner.shard.scopes.values()]

    @property
    def failed_scopes(self) -> list[dict[str, str]]:
        """The scopes that are quarantined, or whose last retraining failed."""
        return [
            {
                "domain": scope.domain.name,
                "scope": scope.name,
                "part": "scoring" if scope.is_quarantined else "retraining",
            }
            for scope in self.scopes
            if scope.is_quarantined or scope.has_retraining_failed
        ]

    @property
    def problems(self) -> list[str]:
        """A description of each reason why the process is unhealthy."""
        return [f"{component} makes no progress" for component in self.watchdog.slow_components]

    @property
    def stopped_topics(self) -> dict[str, str]:
        """The input topics that are no longer read, each with the reason."""
        return {}

    @property
    def lag_seconds(self) -> float:
        """How far ingestion is behind its input topics."""
        return 0.0

    @property
    def journal_lag(self) -> int:
        """The number of journal offsets that the running shards have not committed yet."""
        return 0

    @property
    def worker_addresses(self) -> list[str]:
        """The addresses of the members of the consumer group."""
        return []

    def get_settings_hashes(self) -> dict[str, str]:
        """Return the hash of the sources and, once a shard is restored and its windows are known, of each domain."""
        model_hashes = self.runners[min(self.runners)].shard.settings_hashes if self.runners else {}
        return model_hashes | {SOURCES: hash_sources(self.settings)}

    def list_unmatched_erasure_scopes(self) -> list[str]:
        """Return the `field/name` of each scope of the running shards that an erasure names, but no event."""
        return sorted(name for runner in self.runners.values() for name in runner.shard.list_unmatched_erasure_scopes())

    def list_differing_settings(self) -> list[str]:
        """Return the sections of the settings in which the deployment's workers differ."""
        return []

    @contextmanager
    def track_restore(self, shard_index: int) -> Iterator[RestoreTracker]:
        """Yield a new tracker for the shard, which is listed in `restore_trackers` until the block ends."""
        tracker = RestoreTracker(shard_index)
        self.restore_trackers[shard_index] = tracker
        try:
            yield tracker
        finally:
            self.restore_trackers.pop(shard_index, None)

    async def apply_retention_limits(self) -> None:
        """Journal the cutoffs that are due. A failure is recorded and not raised, and the next call retries."""
        try:
            await self.retention_limits.write_due_cutoffs(self.post_events)
            self._retention_failures.record_success()
        except Exception as error:
            self._retention_failures.record_failure(error)

    def get_owner_address(self, shard_index: int) -> str | None:
        """Return the address of the worker that owns the shard, or None unless that is another, known worker."""
        return None

    def get_progress(self) -> dict[str, object]:
        """Return, for the watchdog, a value for each busy component that changes as the component advances.

        A component that waits for something outside this process is not listed.
        """
        progress: dict[str, object] = {}
        for shard_index, tracker in self.restore_trackers.items():
            progress[f"the restore of shard {shard_index}"] = tracker.step_count
        for shard_index, runner in self.runners.items():
            if runner.refresh_progress is not None:
                progress[f"the pass of shard {shard_index}"] = runner.refresh_progress
        return progress

    @abstractmethod
    async def run_until_cancelled(self) -> None:
        """Restore the shards and process events. Raises only for a failure that a retry cannot fix."""

    @abstractmethod
    async def post_events(self, kind: EventKind, frame: Frame) -> None:
        """Return once the events in `frame` are durable, or raise `UnavailableError`."""

    @abstractmethod
    async def list_dead_letters(self, limit: int) -> DeadLetterPage:
        """Return up to `limit` rejected input records that name no erased person, or raise `UnavailableError`."""

    def create_dead_letter_filter(self) -> DeadLetterFilter:
        """Return a filter with the erasures of a running shard. Raises `UnavailableError` if there is none."""
        if not self.runners:
            raise UnavailableError("the erasures are being restored")
        return DeadLetterFilter(self.runners[min(self.runners)].shard.erasures, self.settings, self.domains)

    def record_rejected_events(self, rejections: list[tuple[tuple[str, int], bytes, str]]) -> None:  # noqa: B027
        """Accept the (source, payload, reason) of posted events whose rejection was reported to their sender."""

    async def count_unread_records(self) -> int | None:
        """Return how many records wait in the input and journal topics, or None if that is unknown at present."""
        return 0

    async def get_status(self) -> Status:
        """Return the body of `/v1/status`."""
        unread_count = await self.count_unread_records()
        has_pending_refresh = any(runner.has_pending_refresh for runner in self.runners.values())
        has_pending_retraining = self.maintenance_scheduler.has_pending_retraining
        unmatched_scopes = [name for runner in self.runners.values() for name in runner.shard.list_unmatched_scopes()]
        return {
            "settled": self.is_ready and unread_count == 0 and not has_pending_refresh and not has_pending_retraining,
            "ready": self.is_ready,
            "problems": self.problems,
            "accepted": metrics.input_record_counts["accepted"],
            "refused": metrics.input_record_counts["refused"],
            "unread": unread_count,
            "lag_seconds": round(self.lag_seconds, 3),
            "owes_pass": has_pending_refresh,
            "owes_retraining": has_pending_retraining,
            "owes_scrub": self.store.needs_compaction,
            "domains": list(self.domains.by_name),
            "shards": sorted(self.runners),
            "restoring": [tracker.get_status() for _, tracker in sorted(self.restore_trackers.items())],
            "failed_scopes": self.failed_scopes,
            "stopped_topics": self.stopped_topics,
            "unmatched_scopes": unmatched_scopes,
            "unmatched_erasure_scopes": self.list_unmatched_erasure_scopes(),
            "ignored_keys": {topic: dict(counts) for topic, counts in metrics.ignored_key_counts.items()},
            "version": VERSION,
            "settings_hashes": self.get_settings_hashes(),
            "differing_settings": self.list_differing_settings(),
        }

    def scan_output_records(self, output_name: str) -> Iterator[bytes]:
        """Yield every record that the running shards have published to an output, in byte order of the keys."""
        shard_scans = [self.store.scan_records(shard_index, output_name) for shard_index in self.runners]
        return (value for _, value in merge(*shard_scans))
