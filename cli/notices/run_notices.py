"""Collects the notices that summarize all scopes of a domain. There are few, so `replay` prints all of them."""

from collections.abc import Iterable

from ...models.columnar.frame import Frame
from ...streams.config.settings import Settings
from ...streams.engine.domain_registry import DomainRegistry
from ...streams.engine.scope import Scope
from ...streams.inputs.event_kind import EventKind


class RunNotices:
    """Runs the input check of each enabled domain that has one, and asks each domain for its summary notices."""

    def __init__(self, settings: Settings, registry: DomainRegistry) -> None:
        self._registry = registry
        self._input_checks = {
            domain: domain.create_input_check(settings)
            for domain in registry.by_name.values()
            if domain.create_input_check
        }

    def add_events(self, kind: EventKind, frame: Frame) -> None:
        """Pass `frame` to its domain's input check. Call for every frame of the input."""
        domain = self._registry.by_topic.get(kind.topic)
        if domain in self._input_checks:
            self._input_checks[domain].add_events(kind.topic, frame)

    def list_notices(self, scopes: Iterable[Scope] = ()) -> list[str]:
        """Return the notices about the input, and then those about the settled `scopes`."""
        scopes = list(scopes)
        notices = [notice for check in self._input_checks.values() for notice in check.list_notices()]
        for domain in self._registry.by_name.values():
            processors = {scope.name: scope.processor for scope in scopes if scope.domain is domain}
            notices += domain.list_summary_notices(processors)
        return notices
