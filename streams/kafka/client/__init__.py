"""Connections to a Kafka cluster: credentials, consumers, producers and the patches that aiokafka needs."""
