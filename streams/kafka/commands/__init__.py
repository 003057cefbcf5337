"""What `send`, `export` and `purge` do to a deployment without joining its consumer group."""
