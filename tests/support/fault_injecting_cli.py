"""Runs the `marketrank` command with injected faults: `python fault_injecting_cli.py ARGUMENTS...`.

| Trigger                                  | Fault                                                        |
|------------------------------------------|--------------------------------------------------------------|
| An ad event with the line item `freeze`  | The event loop blocks                                        |
| A scope named `hang`                     | Its refresh never finishes                                   |
| The environment variable `SLOW_SHARD=N`  | Shard N never finishes loading                               |
| An input record that contains `"clog"`   | Ingestion never finishes its fetch                           |
| An output key that contains `"sigterm"`  | The process gets SIGTERM before it commits that transaction  |
"""

import asyncio
import os
import signal
import time

from marketrank.cli.main import main
from marketrank.streams.domains.ads.processor import AdsProcessor
from marketrank.streams.engine.scope import Scope
from marketrank.streams.engine.shard import Shard
from marketrank.streams.kafka.client.batch_producer import BatchProducer
from marketrank.streams.kafka.ingest import Ingestor

STALL_SECONDS = 600  # Longer than any test.

original_add_events = AdsProcessor.add_events
original_run_refresh = Scope.run_refresh
original_load_journal = Shard.load_journal
original_process_fetch = Ingestor.process_fetch
original_send_records = BatchProducer._send_records


def add_events_or_block(processor, topic, frame):
    if "freeze" in frame["line_item_id"].tolist():
        time.sleep(STALL_SECONDS)
    original_add_events(processor, topic, frame)


async def run_refresh_or_stall(scope):
    if scope.name == "hang":
        await asyncio.sleep(STALL_SECONDS)
    return await original_run_refresh(scope)


def load_journal_or_block(shard, record_progress):
    if os.environ.get("SLOW_SHARD") == str(shard.index):
        time.sleep(STALL_SECONDS)
    original_load_journal(shard, record_progress)


async def process_fetch_or_stall(ingestor, fetch):
    if any(b'"clog"' in record.value for records in fetch.records.values() for record in records):
        await asyncio.sleep(STALL_SECONDS)
    await original_process_fetch(ingestor, fetch)


async def send_records_and_signal(producer, partition, records):
    end_offset = await original_send_records(producer, partition, records)
    if any(b'"sigterm"' in key for key, _ in records):
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.sleep(1)
    return end_offset


if __name__ == "__main__":
    AdsProcessor.add_events = add_events_or_block
    Scope.run_refresh = run_refresh_or_stall
    Shard.load_journal = load_journal_or_block
    Ingestor.process_fetch = process_fetch_or_stall
    BatchProducer._send_records = send_records_and_signal
    main()
