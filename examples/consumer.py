"""Prints each worker's rating, and then each change: python examples/consumer.py 127.0.0.1:9092"""

import asyncio
import json
import sys

from aiokafka import AIOKafkaConsumer


async def print_ratings(brokers: str) -> None:
    async with AIOKafkaConsumer(
        "marketrank.worker-scores",
        bootstrap_servers=brokers,
        isolation_level="read_committed",  # Excludes the scores of aborted transactions.
        auto_offset_reset="earliest",
    ) as consumer:
        async for record in consumer:
            market, worker_id = json.loads(record.key)
            rating = json.loads(record.value)["rating"] if record.value else "removed"  # No value is a tombstone.
            print(market, worker_id, rating, flush=True)


asyncio.run(print_ratings(sys.argv[1]))
