"""Reconciles the settings in a journal's header, its shard count and windows, with the current settings."""

import logging
import uuid

import msgspec

from ...state.errors import StateError
from ...state.frame_codec import FORMAT
from ...state.journal import HEADER_KEY, JOURNAL, JournalHeader
from ...state.store import Store
from ..config.settings import DEFAULT_SHARDS, Settings
from .domain import Domain
from .domain_registry import DomainRegistry

logger = logging.getLogger(__name__)

WindowLengths = dict[str, int]
"""In days, by `make_window_key`. A scope without an entry has the window of its domain."""


def read_stored_header(store: Store, shard_index: int) -> JournalHeader | None:
    """Return the header in the shard's journal, or None if it has none."""
    encoded_header = store.get_value(shard_index, JOURNAL, HEADER_KEY)
    return msgspec.json.decode(encoded_header, type=JournalHeader) if encoded_header else None


def check_format(header: JournalHeader) -> None:
    """Raise `StateError` unless this release reads the journal's format."""
    if header.format != FORMAT:
        raise StateError(f"the journal has format {header.format}, and this release reads {FORMAT}: upgrade it")


def reconcile_shard_count(stored_count: int | None, settings: Settings) -> int:
    """Return the shard count to use. Raises `StateError` if `settings.shards` contradicts `stored_count`."""
    if stored_count and settings.shards not in (None, stored_count):
        raise StateError(
            f"shards is set to {settings.shards}, but the events are stored in {stored_count}: leave it unset, or move "
            "them with `marketrank export` to a new state or app_id"
        )
    return stored_count or settings.shards or DEFAULT_SHARDS


def reconcile_header(stored_header: JournalHeader | None, settings: Settings, domains: DomainRegistry) -> JournalHeader:
    """Return the header that results from applying `settings` to `stored_header`, or a new one if that is None.

    A domain's window that is not set keeps its stored length, so a forgotten flag expires nothing. A scope's window
    is dropped when its setting is removed.
    """
    windows = {
        name: domain.default_window_days for name, domain in domains.by_name.items() if domain.default_window_days
    }
    if stored_header:
        check_format(stored_header)
        windows |= {
            key: days for key, days in stored_header.windows.items() if key not in stored_header.configured_scopes
        }
    configured_windows = {
        make_window_key(domain.name, scope_name): days
        for domain in domains.by_name.values()
        for scope_name, days in domain.get_configured_windows(settings).items()
        if days
    }
    return JournalHeader(
        id=stored_header.id if stored_header else uuid.uuid4().hex,
        shards=reconcile_shard_count(stored_header.shards if stored_header else None, settings),
        windows=windows | configured_windows,
        configured_scopes=tuple(sorted(configured_windows.keys() - domains.by_name.keys())),
    )


def log_narrowed_windows(stored_header: JournalHeader | None, header: JournalHeader, settings: Settings) -> None:
    """Warn about each window that is shorter in `header` than in `stored_header`."""
    previous_windows = stored_header.windows if stored_header else {}
    for key in sorted(previous_windows.keys() | header.windows.keys()):
        previous_days = _look_up_days(previous_windows, key)
        days = _look_up_days(header.windows, key)
        if previous_days and days and days < previous_days:
            logger.warning(
                "the window of %s is narrowed from %d to %d days. Events outside it are deleted in %g days, "
                "unless it is widened again",
                key,
                previous_days,
                days,
                settings.expiry_grace_days,
            )


def get_window_days(header: JournalHeader, domain: Domain, scope_name: str) -> int | None:
    """Return the length of a scope's window, or None if the events of `domain` never expire."""
    return _look_up_days(header.windows, make_window_key(domain.name, scope_name))


def replace_windows(header: JournalHeader, windows: WindowLengths, *, only_longer: bool) -> JournalHeader:
    """Return `header` with `windows` applied. With `only_longer`, no window becomes shorter."""
    merged_windows = merge_longest_windows(header.windows, windows) if only_longer else header.windows | windows
    return msgspec.structs.replace(header, windows=merged_windows)


def merge_longest_windows(first: WindowLengths, second: WindowLengths) -> WindowLengths:
    """Return the shortest windows that keep every event that `first` or `second` keeps.

    >>> merge_longest_windows({"shop": 30, "shop/toys": 5}, {"shop": 10})
    {'shop': 30, 'shop/toys': 10}
    """
    return {key: max(_look_up_days(first, key) or 0, _look_up_days(second, key) or 0) for key in first | second}


def make_window_key(domain_name: str, scope_name: str | None) -> str:
    """Return `domain/scope`, or only the domain's name for the window of all its other scopes."""
    return f"{domain_name}/{scope_name}" if scope_name else domain_name


def _look_up_days(windows: WindowLengths, key: str) -> int | None:
    return windows.get(key, windows.get(key.partition("/")[0]))
