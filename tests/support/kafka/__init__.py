"""Support for the Kafka runtime's tests: fault injection under traffic, a secured broker, and foreign records."""
