"""Runs the `marketrank` command with a trap at each step of the commit protocol.

    python -P fault_injection_worker.py TRAP_FILE ARGUMENTS...

A test sets a trap by writing `{"step": ..., "signal": ..., "pids": [...]}` to TRAP_FILE. When the process reaches that
step, it deletes the file and sends the signal to those processes, or to itself if `pids` is empty. The numbers in the
steps' names are those at the top of streams/kafka/shard_task.py.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from marketrank.cli.main import main
from marketrank.state.journal import JOURNAL
from marketrank.state.store import Store
from marketrank.streams.domains import create_registry
from marketrank.streams.kafka.client.batch_producer import BatchProducer
from marketrank.streams.kafka.restore import ShardRestorer
from marketrank.streams.kafka.shard_task import ShardTask

TRAP_PATH = Path(sys.argv.pop(1))
OUTPUT_NAMES = create_registry().outputs.keys()
COMMIT_STEPS_BY_ACTIVITY = {"scores": ("6-sent", "7-committed"), "rewrite": ("rewrite-sent", "rewrite-committed")}

current_activity = ContextVar("current_activity", default=None)


def trigger_trap(step):
    """Send the trap's signal if a trap is set for `step`."""
    with suppress(FileNotFoundError):
        trap = json.loads(TRAP_PATH.read_text())
        if trap["step"] == step:
            TRAP_PATH.unlink()
            for pid in trap["pids"] or [os.getpid()]:
                os.kill(pid, trap["signal"])


def wrap_method(owner_class, method_name):
    """Return a decorator that replaces the method with a function whose first argument is the original method."""

    def install_wrapper(wrapper):
        method = getattr(owner_class, method_name)
        setattr(owner_class, method_name, lambda *arguments, **options: wrapper(method, *arguments, **options))

    return install_wrapper


async def run_as_activity(activity, awaitable):
    token = current_activity.set(activity)
    try:
        return await awaitable
    finally:
        current_activity.reset(token)


def classify_batches(batches):
    """Return "rewrite" for a transaction with a journal tombstone, "scores" for one with scores, and otherwise None."""
    for partition, records in batches.items():
        if partition.topic.endswith(JOURNAL) and any(value is None for _, value in records):
            return "rewrite"
    return "scores" if any(partition.topic.endswith("scores") for partition in batches) else None


@wrap_method(BatchProducer, "__aenter__")
async def start_producer(method, producer):
    await method(producer)
    if producer.is_transactional:
        trigger_trap("1-fenced")
    return producer


@wrap_method(ShardRestorer, "restore_shard")
async def restore_shard(method, *arguments, **options):
    return await run_as_activity("restore", method(*arguments, **options))


@wrap_method(Store, "write_tables")
def write_tables(method, store, shard, tables):
    method(store, shard, tables)
    if current_activity.get() == "restore":
        if JOURNAL in tables:
            trigger_trap("2-copying-journal")
        if tables.keys() & OUTPUT_NAMES:
            trigger_trap("3-copying-outputs")


@wrap_method(ShardTask, "_acquire_shard")
async def acquire_shard(method, *arguments):
    runner = await method(*arguments)
    trigger_trap("4-loaded")
    return runner


@wrap_method(ShardTask, "process_fetch")
def process_fetch(method, shard_task, fetch):
    method(shard_task, fetch)
    if fetch.records:
        trigger_trap("5-applied")


@wrap_method(BatchProducer, "write_batches")
async def write_batches(method, producer, batches):
    batches = {partition: list(records) for partition, records in batches.items()}
    end_offsets = await run_as_activity(classify_batches(batches), method(producer, batches))
    if not producer.is_transactional:
        trigger_trap("ingested")
    return end_offsets


@wrap_method(AIOKafkaProducer, "commit_transaction")
async def commit_transaction(method, producer):
    if current_activity.get() not in COMMIT_STEPS_BY_ACTIVITY:
        await method(producer)
        return
    step_before, step_after = COMMIT_STEPS_BY_ACTIVITY[current_activity.get()]
    trigger_trap(step_before)
    # After 1 ms the commit request is in flight, and its outcome is unknown.
    asyncio.get_running_loop().call_later(0.001, trigger_trap, "committing")
    await method(producer)
    trigger_trap(step_after)


@wrap_method(BatchProducer, "__aexit__")
async def close_producer(method, producer, error_class, error, traceback):
    if producer.is_transactional and isinstance(error, Exception):
        trigger_trap("8-failed")
    await method(producer, error_class, error, traceback)


@wrap_method(AIOKafkaConsumer, "getmany")
async def fetch_records(method, *arguments, **options):
    records = await method(*arguments, **options)
    if any(partition.topic.endswith(JOURNAL) for partition in records):
        trigger_trap("read-journal")
    return records


main()
