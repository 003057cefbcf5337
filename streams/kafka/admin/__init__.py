"""Cluster administration: topics, permissions, the checks of `doctor`, and a local broker."""
