"""Operations on stored events that commands request: export, restoring an export's clocks, and purge."""
