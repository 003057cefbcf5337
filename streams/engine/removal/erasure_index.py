"""Tells cheaply whether new erasures may cover any event that a processor holds."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ....models.columnar.growable_table import GrowableTable
from ....models.columnar.id_interner import IdInterner
from .erasure_records import ScopeKey
from .erasure_set import ErasureSet
from .fingerprints import compute_fingerprints

_HASH_BATCH_IDS = 1 << 16


class ErasureIndex:
    """The fingerprints of one processor's ids, which are computed when an erasure first needs them.

    The erasures that exist when the index is created count as checked, since the processor starts empty and admission
    applies them to every event that it receives.
    """

    def __init__(self, erasures: ErasureSet, scope: ScopeKey) -> None:
        self._scope = scope
        self._erasures = erasures
        self._checked_count = len(erasures.arrivals)
        self._fingerprints: defaultdict[str, GrowableTable] = defaultdict(lambda: GrowableTable(np.uint32))

    @property
    def has_unchecked_erasures(self) -> bool:
        return self._checked_count < len(self._erasures.arrivals)

    def mark_all_unchecked(self) -> None:
        """Count every erasure as unchecked, for a scope that no longer knows which of them were applied."""
        self._checked_count = 0

    async def check_new_erasures(self, subject_ids: Mapping[str, IdInterner]) -> bool:
        """Return whether an unchecked erasure may name one of `subject_ids`, and count all erasures as checked.

        False positives are possible, false negatives are not. Hashing runs on a thread.
        """
        new_erasures = self._erasures.arrivals[self._checked_count :]
        self._checked_count += len(new_erasures)
        for subject, ids in subject_ids.items():
            erased_fingerprints = [
                arrival.fingerprint
                for arrival in new_erasures
                if arrival.subject == subject and arrival.scope in (None, self._scope)
            ]
            if not erased_fingerprints:
                continue
            fingerprints = await self._update_fingerprints(subject, ids)
            is_match = await asyncio.to_thread(np.isin, fingerprints, np.array(erased_fingerprints, np.uint32))
            if is_match.any():
                return True
        return False

    async def _update_fingerprints(self, subject: str, ids: IdInterner) -> np.ndarray:
        """Hash the `ids` that were added since the last call, and return the fingerprints of all."""
        table = self._fingerprints[subject]
        strings = ids.strings
        for start in range(len(table.rows), len(strings), _HASH_BATCH_IDS):
            fingerprints = await asyncio.to_thread(compute_fingerprints, strings[start : start + _HASH_BATCH_IDS])
            table.grow_to(start + len(fingerprints))[start:] = fingerprints
        return table.rows
