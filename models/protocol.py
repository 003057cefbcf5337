"""What the engine and the library require of a model in order to refresh its scores.

A refresh recomputes a model's scores exactly from its events. It has three steps, so that events can keep arriving
while the slow one runs:

    refresh = model.prepare_refresh()  # Takes a snapshot, on the thread that owns the model.
    result = refresh.compute_result()  # May run on any thread.
    refresh.apply_result(result)  # On the owning thread again.

At most one refresh of a model is in progress at a time.
"""

from collections.abc import Callable
from typing import Any, Protocol


class Refresh[Result](Protocol):
    """One recomputation of a model's scores, from a snapshot that was taken when this object was created."""

    def compute_result(self) -> Result:
        """Compute the scores from the snapshot. This may run on a worker thread, so it must not change the model."""
        ...

    def apply_result(self, result: Result, /) -> None:
        """Install `result` in the model, on the thread that owns it. Events may have arrived since the snapshot."""
        ...


type RefreshStage = Callable[[], Refresh[Any]]
"""Takes a snapshot of a model, as its `prepare_refresh` method does."""


def run_refresh[Result](refresh: Refresh[Result]) -> None:
    """Compute and apply `refresh` on the calling thread."""
    refresh.apply_result(refresh.compute_result())
