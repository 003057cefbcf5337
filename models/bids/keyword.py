"""One keyword's bids and their latest fit. There is no incremental update: a bid has no effect until a refresh."""

import math
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from ..columnar.event_log import EventLog
from ..columnar.frame import ROW_ID, Frame
from ..columnar.id_interner import IdInterner
from ..columnar.string_column import StringColumn
from ..stats.rounding import round_significant
from .auctions import Auctions, build_auctions
from .keyword_fit import BIDDER_DTYPE, BIDDER_FIELDS, EMPTY_FIT, KeywordFit, fit_keyword
from .output_records import SIGNIFICANT_DIGITS, Reason, Tier
from .settings import BidsSettings
from .tiers import BIN_WIDTH, TIERS_CAVEAT
from .values import REASONS, VALUES_CAVEAT, estimate_values

_BID_DTYPE = np.dtype([("ts", "i8"), ("row_id", "i8"), ("bid", "i8")])
_MINUTE_MS = 60_000


class FitReport(TypedDict):
    """How well the value model fits a keyword, and the histogram of its tiers. docs/bids.md describes the keys."""

    method: Literal["default", "literal"]
    bidders: int
    valued: int
    reasons: dict[Reason, int]
    rows: int
    left_out: int
    gain: float | None
    residual: float | None
    close_share: float | None
    click_ratios: list[float | None]
    histogram: list[tuple[float, int]]
    caveat: str


class ResidualRow(TypedDict):
    """One row of the value model. `ts` is the start of its interval, in epoch milliseconds."""

    ts: int
    bidder_id: str
    position: int
    bid: float
    next_bid: float
    click_ratio: float
    residual: float


class KeywordRefreshResult(NamedTuple):
    """A new fit, and the log positions of the duplicates that the refresh detected."""

    fit: KeywordFit
    duplicate_positions: np.ndarray


class Keyword:
    """The bids on one keyword, grouped by bidder, and the fit of the last refresh."""

    __slots__ = ("bidder_ids", "event_log", "fit", "settings")

    def __init__(self, settings: BidsSettings) -> None:
        self.settings = settings
        self.event_log = EventLog(_BID_DTYPE)
        self.bidder_ids = IdInterner()
        self.fit = EMPTY_FIT

    def add_events(self, frame: Frame) -> None:
        """Append the bids in `frame`."""
        bidders = self.bidder_ids.intern_ids(frame["bidder_id"])
        self.event_log.append_events(bidders, row_id=frame.get(ROW_ID), ts=frame["ts"], bid=frame["bid"])
        self.event_log.take_pending_groups()  # No incremental update consumes them, so they would accumulate.

    def build_frame(self, bidders: np.ndarray, events: np.ndarray) -> Frame:
        """Convert rows of the event log, and each row's bidder code, to a frame that `add_events` accepts."""
        return {"bidder_id": self.bidder_ids.strings[bidders], **{name: events[name] for name in ("ts", ROW_ID, "bid")}}

    def prepare_refresh(self) -> KeywordRefresh:
        """Take a snapshot, and return the refresh that fits it."""
        return KeywordRefresh(self)

    def gather_auctions(self, bidder_ids: StringColumn, heads: np.ndarray) -> tuple[np.ndarray, Auctions, np.ndarray]:
        """Build the auctions of the events up to each bidder's log position in `heads`. Any thread may call this.

        Return the bidder codes in order of id, the auctions with bidders in that order, and the log positions of
        duplicates. The order makes the sums independent of the order in which bidders first arrived.
        """
        bidder_codes = bidder_ids.argsort_codes(np.arange(len(heads)))
        bids = self.event_log.gather_groups(heads[bidder_codes])
        auctions, duplicates = build_auctions(bids.starts, bids.events["ts"], bids.events["bid"], self._interval_ms)
        return bidder_codes, auctions, bids.positions[duplicates]

    def get_bidder_columns(self, codes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return a mask of the bidder `codes` that the last fit includes, and their columns of `BIDDER_FIELDS`."""
        bidders = self.fit.bidders
        rows = bidders.take(codes, mode="clip") if len(bidders) else np.zeros(len(codes), BIDDER_DTYPE)
        return codes < len(bidders), {name: rows[name] for name in BIDDER_FIELDS}

    def build_tier_fields(self) -> dict[str, Any] | None:
        """Return the fields of `KeywordTiers` after the key, or None if no bid has been fitted."""
        if not len(self.fit.tiers):
            return None
        tiers = [dict(zip(Tier.__struct_fields__, row, strict=True)) for row in self.fit.tiers.tolist()]
        return {
            "tiers": tiers,
            "bids": sum(tier["bids"] for tier in tiers),
            "bidders": sum(tier["bidders"] for tier in tiers),
            "caveat": TIERS_CAVEAT,
        }

    def build_fit_report(self) -> FitReport:
        """Summarise the last fit."""
        fit = self.fit
        gain, residual, close_share, *click_ratios = replace_nan_with_none(fit.summary)
        reason_counts = zip(REASONS, np.bincount(fit.bidders["reason"]).tolist(), strict=False)
        bins, counts = fit.histogram
        prices = round_significant(np.exp(bins * BIN_WIDTH), SIGNIFICANT_DIGITS)
        return FitReport(
            method="literal" if self.settings.literal else "default",
            bidders=len(fit.bidders),
            valued=fit.valued_count,
            reasons={reason: count for reason, count in reason_counts if reason and count},
            rows=int(fit.bidders["rows"].sum()),
            left_out=fit.left_out_count,
            gain=gain,
            residual=residual,
            close_share=close_share,
            click_ratios=click_ratios,
            histogram=list(zip(prices.tolist(), counts.tolist(), strict=True)),
            caveat=VALUES_CAVEAT,
        )

    def list_residuals(self, bidder: int | None = None, max_rows: int | None = None) -> tuple[int, list[ResidualRow]]:
        """Return the last fit's row count, and its newest `max_rows` rows in order of time and bidder id.

        `bidder` restricts both to one bidder code. The rows are not stored, so this repeats the fit. Any thread may
        call it.
        """
        heads = self.fit.bidders["head"]
        if not len(heads):
            return 0, []
        bidder_ids = self.bidder_ids.strings[: len(heads)]
        bidder_codes, auctions, _ = self.gather_auctions(bidder_ids, heads)
        estimates = estimate_values(auctions, is_literal=self.settings.literal)
        entry_codes = bidder_codes[auctions.bidders]
        is_selected = auctions.positions > 0
        if bidder is not None:
            is_selected &= entry_codes == bidder
        entries = is_selected.nonzero()[0]
        row_count = len(entries)
        entries = entries[auctions.intervals[entries].argsort(kind="stable")]
        if max_rows:
            entries = entries[-max_rows:]

        float_columns = (auctions.bids, auctions.next_bids, estimates.click_ratios, estimates.residuals)
        rows = map(
            _build_residual_row,
            (auctions.intervals[entries] * self._interval_ms).tolist(),
            bidder_ids[entry_codes[entries]].tolist(),
            auctions.positions[entries].tolist(),
            *(round_significant(column[entries], SIGNIFICANT_DIGITS).tolist() for column in float_columns),
            strict=True,
        )
        return row_count, list(rows)

    @property
    def _interval_ms(self) -> int:
        return self.settings.interval_minutes * _MINUTE_MS


class KeywordRefresh:
    """The `Refresh` of a keyword. It does nothing without new bids, because each erasure refreshes all keywords."""

    def __init__(self, keyword: Keyword) -> None:
        self._keyword = keyword
        self._event_count = len(keyword.event_log)
        self._snapshot: tuple[StringColumn, np.ndarray] | None = None
        if self._event_count != keyword.fit.event_count:
            self._snapshot = (keyword.bidder_ids.strings, keyword.event_log.groups.rows["head"].copy())

    def compute_result(self) -> KeywordRefreshResult | None:
        """Fit the snapshot, or return None if the keyword's fit is current."""
        if self._snapshot is None:
            return None
        bidder_ids, heads = self._snapshot
        bidder_codes, auctions, duplicate_positions = self._keyword.gather_auctions(bidder_ids, heads)
        fit = fit_keyword(auctions, bidder_codes, heads, self._event_count, is_literal=self._keyword.settings.literal)
        return KeywordRefreshResult(fit, duplicate_positions)

    def apply_result(self, result: KeywordRefreshResult | None, /) -> None:
        """Install the fit in the keyword, and release the duplicates."""
        if result is not None:
            self._keyword.fit = result.fit
            self._keyword.event_log.release_rows(result.duplicate_positions)


def replace_nan_with_none(numbers: np.ndarray) -> list[float | None]:
    """Return `numbers` as a list in which each NaN is None."""
    return [None if math.isnan(number) else number for number in numbers.tolist()]


def _build_residual_row(
    ts_ms: int, bidder_id: str, position: int, bid: float, next_bid: float, click_ratio: float, residual: float
) -> ResidualRow:
    return ResidualRow(
        ts=ts_ms,
        bidder_id=bidder_id,
        position=position,
        bid=bid,
        next_bid=next_bid,
        click_ratio=click_ratio,
        residual=residual,
    )
