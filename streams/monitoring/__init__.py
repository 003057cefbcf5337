"""Observability for a running process: Prometheus metrics, logging, failure tracking and the watchdog."""
