"""The periodic refresh of a shard: exact recomputation of its scopes, and the rewriting of its stored frames."""
