"""A fingerprint is the first four bytes of an id's SHA-256, which suffice to rule out that an erasure names the id."""

import threading
from hashlib import sha256

import numpy as np

from ....models.columnar.growable_table import GrowableTable
from ....models.columnar.id_interner import RecordInterner
from ....models.columnar.string_column import StringColumn

_FINGERPRINT_BYTES = 4


def get_fingerprint(digest: bytes) -> int:
    """Return the fingerprint of the id whose SHA-256 is `digest`."""
    return int.from_bytes(digest[:_FINGERPRINT_BYTES], "little")


def compute_fingerprints(ids: StringColumn) -> np.ndarray:
    """Return the fingerprint of each of `ids`."""
    prefixes = [sha256(raw_id).digest()[:_FINGERPRINT_BYTES] for raw_id in ids.to_bytes_list()]
    return np.frombuffer(b"".join(prefixes), "<u4")


class FingerprintCache:
    """Computes each id's SHA-256 once, and then finds its fingerprint by a far cheaper hash. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._id_hashes = RecordInterner(np.int64)
        self._fingerprints = GrowableTable(np.uint32)

    def get_fingerprints(self, ids: StringColumn) -> np.ndarray:
        """Return the fingerprint of each of `ids`."""
        id_hashes = ids.compute_hashes()
        with self._lock:
            codes = self._id_hashes.find_codes(id_hashes)
            unknown_rows = (codes < 0).nonzero()[0]
            if not len(unknown_rows):
                return self._fingerprints.rows[codes]
        new_hashes, first_indexes = np.unique(id_hashes[unknown_rows], return_index=True)
        new_fingerprints = compute_fingerprints(ids[unknown_rows[first_indexes]])  # Slow, so without the lock.
        with self._lock:
            new_codes = self._id_hashes.intern_records(new_hashes)
            self._fingerprints.grow_to(len(self._id_hashes.records))[new_codes] = new_fingerprints
            return self._fingerprints.rows[self._id_hashes.find_codes(id_hashes)]
