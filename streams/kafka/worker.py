"""The Kafka runtime: one member of a consumer group, which ingests input and scores the shards assigned to it."""

import asyncio
import gc
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata

from ...models.columnar.frame import Frame
from ...state.errors import StateError
from ...state.frame_codec import MAX_FRAME_FORMAT
from ...state.journal import HEADER_KEY, JOURNAL
from ...state.store import Store
from ..config.settings import Settings
from ..engine.runtime import Runtime, UnavailableError
from ..engine.settings_hash import SOURCES, hash_model_settings, hash_sources
from ..engine.warm_up import warm_up_kernels
from ..inputs.dead_letters import DEAD_LETTER_TOPIC, DeadLetterPage
from ..inputs.event_kind import EventKind
from .admin.topics import TopicLayout, recheck_topics
from .assignor import MemberMetadata
from .client.aiokafka_patches import is_force_close_error
from .client.cluster import OPERATION_TIMEOUT_SECONDS, RETRIABLE_ERRORS, Cluster
from .consumer_group import GroupConsumer
from .dead_letter_queue import read_newest_dead_letters
from .faust_app import FaustApp
from .format_gate import FrameFormatError, check_frame_format
from .group_state import ShardMetadata
from .ingest import Ingestor
from .lag_monitor import LagMonitor
from .settings_drift import SettingsDrift, find_drift, log_drift_changes
from .shard_supervisor import ShardSupervisor, cancel_and_wait
from .shard_task import ShardTaskContext
from .startup import prepare_cluster

_LAG_INTERVAL_SECONDS = 5
_MAX_TOPIC_CHECK_INTERVAL_SECONDS = 15
_DEAD_LETTER_TIMEOUT_SECONDS = 10


def open_worker_store(state_directory: Path, cluster: Cluster) -> Store:
    """Open the store in `state_directory`, which must be new or belong to a worker with the same `app_id`."""
    return Store.open(state_directory, f"a worker of {cluster.app_id}")


class Worker(Runtime):
    """Connects the group consumer, the ingestor and the shard supervisor, and implements `Runtime` over them.

    The web routes may call it before the cluster is reachable. Those components exist only once `_is_started` is true.
    """

    _ingestor: Ingestor
    _group_consumer: GroupConsumer
    _supervisor: ShardSupervisor
    _fatal_error: asyncio.Future[BaseException]

    def __init__(self, store: Store, settings: Settings, cluster: Cluster, *, skip_deleted: bool = False) -> None:
        """`skip_deleted` is the option `--skip-deleted-input`."""
        super().__init__(store, settings, cluster.domains)
        self._cluster = cluster
        self._skip_deleted = skip_deleted
        self._lag_monitor = LagMonitor(cluster)
        self._journal_end_offsets: dict[int, int] = {}
        self._is_started = False

    @property
    def is_ready(self) -> bool:
        if not self._is_started:
            return False
        return self._group_consumer.stable_event.is_set() and self.runners.keys() == self._supervisor.assigned_shards

    @property
    def problems(self) -> list[str]:
        trackers = [self._lag_monitor.failure_tracker]
        if self._is_started:
            trackers += self._supervisor.list_failure_trackers()
            trackers += [self._group_consumer.failure_tracker, self._ingestor.journal_writer.failure_tracker]
        return super().problems + [f"{tracker.name} keeps failing" for tracker in trackers if tracker.is_unhealthy]

    @property
    def stopped_topics(self) -> dict[str, str]:
        return self._ingestor.stopped_topics if self._is_started else {}

    @property
    def lag_seconds(self) -> float:
        return self._group_consumer.lag_seconds if self._is_started else 0.0

    @property
    def journal_lag(self) -> int:
        return sum(map(self._get_journal_lag, self.runners))

    @property
    def worker_addresses(self) -> list[str]:
        return self._group_consumer.assignor.group.workers if self._is_started else []

    @property
    def needs_backpressure(self) -> bool:
        """Whether some shard needs all input to pause until its refresh has finished."""
        return any(runner.shard.needs_backpressure for runner in self.runners.values())

    def get_owner_address(self, shard_index: int) -> str | None:
        if not self._is_started or shard_index in self._supervisor.assigned_shards:
            return None
        return self._group_consumer.assignor.group.owners.get(shard_index)

    def list_differing_settings(self) -> list[str]:
        return sorted(self._find_settings_drift())

    def get_progress(self) -> dict[str, object]:
        # During an outage the watchdog must not end the process, because a restart would not help.
        if not self._is_started or self._lag_monitor.failure_tracker.is_failing:
            return {}
        progress = super().get_progress()
        for shard, runner in self.runners.items():
            if self._get_journal_lag(shard) and not runner.shard.needs_backpressure:
                progress[f"shard {shard}"] = runner.committed_position
        is_ingest_blocked = self._ingestor.journal_writer.failure_tracker.is_failing or self.needs_backpressure
        if not self._group_consumer.stable_event.is_set():
            progress["joining the group"] = None
        elif self._group_consumer.is_lagging and not is_ingest_blocked:
            progress["ingest"] = sum(self._ingestor.committable_offsets.values())
        return progress

    async def run_until_cancelled(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_handle_loop_exception)
        self._fatal_error = loop.create_future()
        layout = await prepare_cluster(self._cluster, self._lag_monitor.failure_tracker)
        await asyncio.to_thread(warm_up_kernels, self.store, self.settings, self.domains)
        gc.collect()
        gc.freeze()  # Later collections then skip the libraries' objects.
        async with AsyncExitStack() as exit_stack:  # It unwinds in reverse order, so input stops first.
            faust_app = self._create_components(layout, exit_stack.enter_context(self.store.create_scratch_directory()))
            exit_stack.push_async_callback(self._lag_monitor.aclose)
            exit_stack.push_async_callback(self._ingestor.aclose)
            exit_stack.push_async_callback(faust_app.stop_agents)
            exit_stack.push_async_callback(self._supervisor.stop_all_shards)
            await faust_app.start_agents()
            for coroutine in (
                self._measure_lag_periodically(),
                self._check_topics_periodically(layout),
                self._group_consumer.consume_input(faust_app.get_ingest_sink()),
            ):
                task = asyncio.create_task(coroutine)
                task.add_done_callback(self._report_task_error)
                exit_stack.push_async_callback(cancel_and_wait, task)
            raise await asyncio.shield(self._fatal_error)

    async def post_events(self, kind: EventKind, frame: Frame) -> None:
        try:
            if not self._is_started:
                raise ConnectionError("not connected yet")
            check_frame_format(kind, frame, self._ingestor.readable_format)
            await self._ingestor.journal_writer.write_events({kind: frame})
        except FrameFormatError as error:
            raise UnavailableError(f"no event was stored, because {error}") from None
        except RETRIABLE_ERRORS as error:
            raise UnavailableError(f"Kafka did not take the events, which are safe to send again: {error!r}") from None

    async def count_unread_records(self) -> int | None:
        # During an outage each measurement runs into its timeout, and status requests would queue behind its lock.
        if self._lag_monitor.failure_tracker.is_failing:
            return None
        return await self._measure_lag()

    async def list_dead_letters(self, limit: int) -> DeadLetterPage:
        dead_letter_filter = self.create_dead_letter_filter()
        try:
            async with asyncio.timeout(_DEAD_LETTER_TIMEOUT_SECONDS):
                return await read_newest_dead_letters(self._cluster, limit, dead_letter_filter, self._ingestor.decoder)
        except (*RETRIABLE_ERRORS, StateError) as error:
            topic = self._cluster.get_topic_name(DEAD_LETTER_TOPIC)
            raise UnavailableError(f"cannot read {topic}: {error!r}") from None

    def get_member_metadata(self) -> MemberMetadata:
        """Return what this worker sends to the group when it joins."""
        shards_on_disk = [
            shard for shard in range(self.shard_count) if self.store.get_value(shard, JOURNAL, HEADER_KEY)
        ]
        hashes = hash_model_settings(self.settings, None) | {SOURCES: hash_sources(self.settings)}
        assigned_shards = sorted(self._supervisor.assigned_shards)
        return MemberMetadata(assigned_shards, shards_on_disk, self.address, MAX_FRAME_FORMAT, hashes)

    def assign_shards(self, shards: set[int]) -> None:
        """Make `shards` this worker's complete assignment."""
        self._supervisor.assign_shards(shards)

    def get_journal_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the journal offsets to commit. They serve lag tools only, since a shard resumes from its replica."""
        offsets = {}
        for shard, metadata in self._get_shard_metadata().items():
            position = self.runners[shard].committed_position
            offsets[self._cluster.get_partition(JOURNAL, shard)] = OffsetAndMetadata(position, metadata.to_json())
        return offsets

    def _create_components(self, layout: TopicLayout, scratch_directory: Path) -> FaustApp:
        cluster = self._cluster
        self.shard_count = layout.shard_count
        self._ingestor = Ingestor(cluster, self.shard_count)
        self._group_consumer = GroupConsumer(cluster, self, self._ingestor, skip_deleted=self._skip_deleted)
        faust_app = FaustApp(
            cluster.app_id,
            self.shard_count,
            self._ingestor,
            self.timers,
            scratch_directory,
            self._report_fatal_error,
        )
        self._supervisor = ShardSupervisor(
            ShardTaskContext(cluster, self.store, layout),
            self,
            self._group_consumer.stable_event,
            faust_app.get_shard_sink,
            self._report_fatal_error,
        )
        self._is_started = True
        return faust_app

    def _report_fatal_error(self, error: BaseException) -> None:
        """Make `run_until_cancelled` raise `error`, unless an earlier error was reported."""
        if not self._fatal_error.done():
            self._fatal_error.set_result(error)

    def _report_task_error(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._report_fatal_error(error)

    def _get_journal_lag(self, shard: int) -> int:
        return max(0, self._journal_end_offsets.get(shard, 0) - self.runners[shard].committed_position)

    def _get_shard_metadata(self) -> dict[int, ShardMetadata]:
        return {
            shard: ShardMetadata(self.address, runner.shard.settings_hashes) for shard, runner in self.runners.items()
        }

    def _find_settings_drift(self) -> SettingsDrift:
        """Compare the settings hashes of the workers, and those of the shards, which also cover the windows in use."""
        if not self._is_started:
            return {}
        metadata_by_shard = {
            shard: metadata
            for shard, metadata in self._lag_monitor.shard_metadata.items()
            if metadata.address == self.get_owner_address(shard)
        }
        metadata_by_shard |= self._get_shard_metadata()
        shard_hashes = [
            (f"shard {shard} at {metadata.address}", metadata.settings_hashes)
            for shard, metadata in metadata_by_shard.items()
        ]
        return find_drift(shard_hashes) | find_drift(self._group_consumer.assignor.group.settings_hashes)

    async def _measure_lag(self) -> int | None:
        """Return the number of unread input and journal records, or None if it cannot be measured now."""
        if not self._is_started:
            return None
        measurement = await self._lag_monitor.measure_lag(sorted(self.runners))
        if not measurement:
            return None
        self._journal_end_offsets = measurement.journal_end_offsets
        if self._journal_end_offsets.keys() != self.runners.keys():  # A shard started or stopped meanwhile.
            return None
        return measurement.unread_input_count + self.journal_lag

    async def _measure_lag_periodically(self) -> None:
        """Update the lag, and log changes in the settings drift, whose input the same requests fetch."""
        logged_drift: SettingsDrift = {}
        while True:
            await self._measure_lag()
            drift = self._find_settings_drift()
            log_drift_changes(logged_drift, drift)
            logged_drift = drift
            await asyncio.sleep(_LAG_INTERVAL_SECONDS)

    async def _check_topics_periodically(self, layout: TopicLayout) -> None:
        """Detect external changes to the topics and drop stale replicas, at least four times in a tombstone's life."""
        interval_seconds = min(_MAX_TOPIC_CHECK_INTERVAL_SECONDS, max(1, layout.tombstone_retention_ms / 4000))
        missing_topics = set[str]()
        while True:
            await asyncio.sleep(interval_seconds)
            with suppress(*RETRIABLE_ERRORS):  # The lag monitor reports an outage.
                async with asyncio.timeout(2 * OPERATION_TIMEOUT_SECONDS), self._cluster.open_admin() as admin:
                    missing_topics = await recheck_topics(admin, self._cluster, self.shard_count, missing_topics)
                    await self._supervisor.drop_stale_replicas()
                    if not missing_topics:  # A request for a missing topic could make the broker create it.
                        await self._supervisor.check_outputs()


def _handle_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Ignore the unretrieved exceptions of a failed client's futures, since its failure is logged elsewhere."""
    if not isinstance(context.get("exception"), RETRIABLE_ERRORS) and not is_force_close_error(context):
        loop.default_exception_handler(context)
