"""Accesses one deployment on the tests' broker through librdkafka, as a user's own clients would."""

import json

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from marketrank.streams.domains import create_registry
from marketrank.streams.kafka.client.cluster import Cluster

from support.commands import build_set_options, run_command
from support.embedded import build_settings
from support.events import OUTPUTS
from support.server_process import ServerProcess
from support.waiting import wait_until

SHORT_INTERVAL_SETTINGS = ("refresh_seconds=0.2", "retrain_seconds=0.5", "kafka.session_seconds=6")
FAST_CLEANER_CONFIG = {"log.cleaner.backoff.ms": "500"}
"""Broker settings under which compaction starts within a second."""
LOSSLESS_PRODUCER_CONFIG = {"enable.idempotence": True, "max.in.flight": 1, "queue.buffering.max.messages": 10**6}
"""With more requests in flight, librdkafka reports a first batch as delivered even though a new partition rejected it,
if that partition accepted the second batch."""


def create_cluster(brokers, *assignments):
    """Return marketrank's own `Cluster` for `brokers`, with the default settings changed by `key=value` assignments."""
    settings = build_settings(*assignments)
    return Cluster(brokers, settings, create_registry(settings))


class KafkaApp:
    """The deployment `app_id`, with worker state under `directory`. Topic names here lack the `app_id.` prefix."""

    def __init__(self, brokers, app_id, directory):
        self.brokers = brokers
        self.id = app_id
        self.directory = directory
        self.client_config = {"bootstrap.servers": brokers, "log_level": 0}
        self.admin = AdminClient(self.client_config)

    def start_worker(self, *settings, state="worker", launcher=None):
        """Return a worker's `ServerProcess`, with short timers and the state directory named `state`."""
        settings = (f"app_id={self.id}", *SHORT_INTERVAL_SETTINGS, *settings)
        return ServerProcess(
            "worker", self.directory / state, "--brokers", self.brokers, settings=settings, launcher=launcher
        )

    def run_command(self, *arguments, settings=()):
        """Run the `marketrank` command with this deployment's `--brokers` and `app_id`."""
        options = build_set_options([f"app_id={self.id}", *settings])
        return run_command(*arguments, "--brokers", self.brokers, *options)

    def list_topics(self):
        """Return the metadata of the deployment's topics, by name."""
        topics = self.admin.list_topics().topics
        return {name.removeprefix(f"{self.id}."): topic for name, topic in topics.items() if self.id in name}

    def create_topic(self, name, partitions, **config):
        """Create a topic and wait until it is listed. The keys of `config` have underscores in place of dots."""
        config = {key.replace("_", "."): value for key, value in config.items()}
        [future] = self.admin.create_topics([NewTopic(f"{self.id}.{name}", partitions, config=config)]).values()
        future.result()
        wait_until(lambda: name in self.list_topics())

    def delete_topic(self, name):
        [future] = self.admin.delete_topics([f"{self.id}.{name}"]).values()
        future.result()
        wait_until(lambda: name not in self.list_topics())

    def get_topic_config(self, name):
        [future] = self.admin.describe_configs([ConfigResource("topic", f"{self.id}.{name}")]).values()
        return {key: entry.value for key, entry in future.result().items()}

    def produce_values(self, name, values, partitions=1, **options):
        """Produce `values` without keys, round-robin over the first `partitions` partitions. Dicts are sent as JSON."""
        producer = Producer(self.client_config | LOSSLESS_PRODUCER_CONFIG | options)
        for index, value in enumerate(values):
            payload = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(f"{self.id}.{name}", payload, partition=index % partitions)
        assert producer.flush(60) == 0

    def produce_keyed(self, name, records, partition=0):
        """Produce (key, value) pairs to one partition, and return their offsets."""
        producer = Producer(self.client_config | LOSSLESS_PRODUCER_CONFIG)
        offsets = []

        def record_offset(error, message):
            assert not error, error
            offsets.append(message.offset())

        for key, value in records:
            producer.produce(f"{self.id}.{name}", value, key, partition=partition, on_delivery=record_offset)
        assert producer.flush(60) == 0
        return offsets

    def read_records(self, *names):
        """Return every committed record of the topics `names`."""
        return list(self.iterate_records(*names))

    def iterate_records(self, *names):
        """Yield every committed record of the topics `names`, without holding them all in memory."""
        options = {"group.id": "test", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(self.client_config | options | {"fetch.wait.max.ms": 10})
        metadata = consumer.list_topics().topics
        topics = [f"{self.id}.{name}" for name in names]
        unread_partitions = {(topic, index) for topic in topics for index in metadata[topic].partitions}
        consumer.assign([TopicPartition(topic, index, 0) for topic, index in unread_partitions])
        while unread_partitions:
            for message in consumer.consume(100_000, 0.02):
                if not message.error():
                    yield message
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread_partitions.discard((message.topic(), message.partition()))
        consumer.close()

    def read_table(self, name, records=None):
        """Return the values that compaction would leave on the topic, sorted by key. `records` saves reading it."""
        records = records or self.read_records(name)
        latest_values = {record.key(): record.value() for record in records if record.topic() == f"{self.id}.{name}"}
        return {key: latest_values[key] for key in sorted(latest_values) if latest_values[key] is not None}

    def read_outputs(self):
        """Return each output's current values in the order of their keys, as `replay` writes them."""
        latest_records = {(record.topic(), record.key()): record for record in self.iterate_records(*OUTPUTS)}
        return {name: list(self.read_table(name, latest_records.values()).values()) for name in OUTPUTS}

    def read_max_click_counts(self, line_item_id):
        """Return, in order of category, the highest click count of `line_item_id` among the committed records."""
        scores = [json.loads(record.value()) for record in self.read_records("line-item-scores") if record.value()]
        counts = sorted(
            (score["category"], score["clicks"]) for score in scores if score["line_item_id"] == line_item_id
        )
        return list(dict(counts).values())
