"""The enabled domains, indexed by name, input topic and output."""

from collections.abc import Callable, Collection, Mapping
from typing import Self

from ..inputs.event_kind import EventKind
from .domain import Domain
from .output_emitter import Output
from .removal.erasure_set import ErasureSet
from .removal.erasures import ERASURES, ErasureTarget, build_erasure_kind


class DomainRegistry:
    """The domains that a process runs. It is built at startup and passed to everything that needs it.

    `loaders` has a function for every domain of this release, by name. Only those in `enabled_names` are called, so
    a disabled domain is never imported. `erasure_targets` has the same keys.
    """

    def __init__(
        self,
        loaders: Mapping[str, Callable[[], Domain]],
        enabled_names: Collection[str],
        erasure_targets: Mapping[str, ErasureTarget],
    ) -> None:
        self._loaders = dict(loaders)
        self._erasure_targets = dict(erasure_targets)
        self.known_names = tuple(loaders)
        """The names of all domains, whether they are enabled or not."""
        self.by_name: dict[str, Domain] = {name: load() for name, load in loaders.items() if name in enabled_names}
        self.by_topic: dict[str, Domain] = {}
        """The domain of each input topic but `erasures`, which belongs to all of them."""
        self.event_kinds: dict[str, EventKind] = {}
        """By input topic, with `erasures` last."""
        self.outputs: dict[str, Output] = {}
        for domain in self.by_name.values():
            for kind in domain.event_kinds:
                self.by_topic[kind.topic] = domain
                self.event_kinds[kind.topic] = kind
            self.outputs |= {output.name: output for output in domain.outputs}
        self.event_kinds[ERASURES.topic] = build_erasure_kind(erasure_targets)

    def create_erasure_set(self) -> ErasureSet:
        """Return an empty set of erasures for the events of the enabled domains."""
        return ErasureSet({topic: domain.name for topic, domain in self.by_topic.items()})

    def load_domain(self, name: str) -> Domain:
        """Return the domain `name`, even if it is disabled. Raises KeyError unless it is in `known_names`."""
        return self._loaders[name]()

    def load_all_domains(self) -> Self:
        """Return a registry in which every domain is enabled, for work on all that is stored."""
        return type(self)(self._loaders, self.known_names, self._erasure_targets)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle the loaders instead of the domains, whose declarations hold lambdas."""
        return type(self), (self._loaders, tuple(self.by_name), self._erasure_targets)
