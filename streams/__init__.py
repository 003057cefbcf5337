"""The streaming engine: input decoding, the embedded and Kafka runtimes, the web routes, and the domains in them."""
