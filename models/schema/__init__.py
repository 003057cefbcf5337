"""Field types, value parsing and event-time windows, which the library and the engine share."""
