"""Produces a hire and a rejection for one job: python examples/producer.py 127.0.0.1:9092"""

import asyncio
import json
import sys
import time

from aiokafka import AIOKafkaProducer


async def send_applications(brokers: str) -> None:
    async with AIOKafkaProducer(bootstrap_servers=brokers, enable_idempotence=True) as producer:
        for worker_id, action in {"w1": "hire", "w2": "reject"}.items():
            event = {"ts": time.time(), "market": "example", "job_id": "j1", "worker_id": worker_id, "action": action}
            await producer.send_and_wait("marketrank.applications", json.dumps(event).encode())


asyncio.run(send_applications(sys.argv[1]))
