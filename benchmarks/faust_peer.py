# /// script
# dependencies = ["faust-streaming[rocksdict,orjson,uvloop]==0.15.6", "aiokafka==0.15.0", "cramjam"]
# ///
"""The ad job as an idiomatic Faust app, with at-least-once processing. Arguments: BROKERS APP_ID STATE_DIR."""

import sys

import faust
from peer_scoring import compact_event, update_user_state

brokers, app_id, state_directory = sys.argv[1:]
app = faust.App(
    app_id,
    broker=f"kafka://{brokers}",
    store="rocksdb://",
    datadir=state_directory,
    topic_partitions=4,
    producer_compression_type="lz4",
    producer_max_batch_size=256 << 10,
    producer_linger_ms=50,
)
by_user_topic = app.topic(f"{app_id}.by-user", key_type=str, key_serializer="raw", internal=True)
scores_topic = app.topic(f"{app_id}.user-scores", key_serializer="raw")
user_states = app.Table("users")


@app.agent(app.topic(f"{app_id}.ad-events"))
async def repartition_by_user(events: faust.StreamT) -> None:
    async for event in events:
        await by_user_topic.send(key=f"{event['category']}|{event['user_id']}", value=compact_event(event))


@app.agent(by_user_topic)
async def score_users(events: faust.StreamT) -> None:
    async for key, event in events.items():
        user_states[key], score = update_user_state(user_states.get(key), event)
        if score > 0:
            await scores_topic.send(key=key, value={"score": score})


sys.argv[1:] = ["worker", "--without-web", "--loglevel", "warn"]
app.main()
