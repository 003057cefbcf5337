"""`send`: produces event files to the input topics. Rows that a worker would reject are reported here instead."""

import asyncio
from collections import Counter

from ...state.errors import StateError
from ...streams.config.settings import Settings, SettingsError
from ...streams.engine.window_report import WindowReport
from ...streams.kafka.client.cluster import RETRIABLE_ERRORS, Cluster
from ...streams.kafka.commands.deployment_discovery import find_consumed_topics
from ...streams.kafka.commands.event_sender import open_event_sender
from ...streams.kafka.commands.journal_commands import set_stream_times
from ...streams.kafka.commands.scope_time_reader import read_scope_time_states
from ..console import create_progress_bars, stderr, stdout
from ..errors import CommandError
from ..inputs.input_reader import InputReader
from ..notices.window_notices import print_outside_window


def run_send(reader: InputReader, brokers: str, settings: Settings, *, create: bool) -> int:
    """Produce the events of `reader`, and return the exit code.

    Events for a topic that the deployment does not consume count as rejected. With `create`, or if the files are an
    export, the deployment need not exist yet.
    """
    cluster = Cluster(brokers, settings, reader.registry)
    window_reports = _create_window_reports(reader)
    try:
        unsent_counts = asyncio.run(_send_events(reader, cluster, window_reports, create=create))
    except RETRIABLE_ERRORS as error:
        message = f"Kafka at {brokers} did not take the events, which are safe to send again: {error!r}"
        raise CommandError(message) from None
    for topic, unsent_count in unsent_counts.items():
        stderr.print(_describe_unconsumed_topic(cluster, topic, unsent_count))
    outside_count = sum(_report_outside_window(cluster, topic, report) for topic, report in window_reports.items())
    outside_text = f" ({outside_count:,} outside the window)" if outside_count else ""
    counts = reader.counts.reclassify_as_rejected(unsent_counts.total())
    stdout.print(f"{counts.accepted_count:,} sent{outside_text}, {counts.describe_rejections()}", soft_wrap=True)
    return counts.exit_code


def _create_window_reports(reader: InputReader) -> dict[str, WindowReport]:
    """Return a report for each topic that has a window."""
    if reader.clock_records:  # An export has its own windows, which the workers have not stored yet.
        return {}
    return {topic: WindowReport(kind) for topic, kind in reader.registry.event_kinds.items() if kind.get_time_keys}


async def _send_events(
    reader: InputReader, cluster: Cluster, window_reports: dict[str, WindowReport], *, create: bool
) -> Counter[str]:
    """Produce the events for consumed topics, and return the number of events for each other topic."""
    consumed_topics = await find_consumed_topics(cluster, create=create or bool(reader.clock_records))
    domain_names = {domain.name for topic, domain in cluster.domains.by_topic.items() if topic in consumed_topics}
    # A worker stops if it reads a clock record of a domain that it does not run.
    if clock_records := [record for record in reader.clock_records if record.domain in domain_names]:
        await set_stream_times(cluster, clock_records)
    unsent_counts = Counter[str]()
    async with open_event_sender(cluster, cluster.settings, consumed_topics) as send_payloads:
        with create_progress_bars() as progress:
            for kind, frame, payloads in reader.read_events(progress):
                if kind.topic not in consumed_topics:
                    unsent_counts[kind.topic] += len(frame["ts"])
                    continue
                await send_payloads(kind, list(payloads))
                if kind.topic in window_reports:
                    window_reports[kind.topic].add_events(frame)
    return unsent_counts


def _describe_unconsumed_topic(cluster: Cluster, topic: str, unsent_count: int) -> str:
    domain = cluster.domains.by_topic.get(topic)
    remedy = f"add {domain.name} to its workers' setting domains, and start them" if domain else "start a worker"
    return (
        f"{unsent_count:,} {topic} were not sent, because {cluster.app_id} does not read "
        f"{cluster.get_topic_name(topic)}: {remedy}. If it does, check the permission Write on that topic"
    )


def _report_outside_window(cluster: Cluster, topic: str, report: WindowReport) -> int:
    """Print which of the events sent to `topic` are outside their window, and return their number."""
    domain = cluster.domains.by_topic[topic]
    scopes = report.list_scopes()
    if not scopes:
        return 0
    try:
        time_states = asyncio.run(read_scope_time_states(cluster, domain, scopes))
        counts_by_scope = report.count_outside(time_states)
    except (*RETRIABLE_ERRORS, SettingsError, StateError) as error:
        stderr.print(f"Cannot tell whether {topic} are outside their window, as the journal is unreadable: {error!r}")
        return 0
    if counts_by_scope:
        print_outside_window(domain, counts_by_scope, cluster.settings)
    return counts_by_scope.total()
