"""The bid models as a library: from a data frame or records to values, tiers and residuals."""

from typing import Any, TypedDict

import numpy as np

from ..protocol import run_refresh
from ..schema.event_window import WindowedEvents, warn_outside_window, warn_unmatched_scopes
from ..schema.record_coercion import IdLike, coerce_frame, coerce_id, coerce_id_column, raise_for_rejected_rows
from ..schema.settings import validate_settings
from .events import BID_FIELDS, get_time_keys, validate_bids
from .keyword import FitReport, Keyword, ResidualRow, replace_nan_with_none
from .settings import BidsSettings
from .values import REASONS, VALUES_CAVEAT


class ResidualReport(TypedDict):
    """The rows of a keyword's value model, and their count."""

    total: int
    rows: list[ResidualRow]
    caveat: str


class Bids:
    """The values and tiers of a fixed set of bids. They equal the published records.

    >>> prices = {"ann": 1.0, "bo": 1.1, "cy": 5.0}
    >>> bids = Bids(
    ...     {"ts": f"2026-01-05T{hour:02}:00", "keyword": "shoes", "bidder_id": bidder, "bid": price + hour / 100}
    ...     for hour in range(24)
    ...     for bidder, price in prices.items()
    ... )
    >>> [(tier["median"], tier["bidders"]) for tier in bids.tiers("shoes")["tiers"]]
    [(1.165, 2), (5.115, 1)]
    >>> [(bidder["bidder_id"], bidder["tier"], bidder["value"], bidder["reason"]) for bidder in bids.values()]
    [('ann', 1, None, 'too few rows'), ('bo', 1, None, 'poor fit'), ('cy', 2, None, 'poor fit')]
    """

    def __init__(self, events: Any, *, settings: BidsSettings | None = None) -> None:
        """Load `events`: a pandas or polars data frame, or an iterable of mappings, with the fields of `bids`.

        Each keyword is fitted on first use. Raises BadRecordError for an invalid row.
        """
        settings = validate_settings(settings or BidsSettings())
        frame = coerce_frame(events, BID_FIELDS)
        frames = [validate_bids(frame, raise_for_rejected_rows)] if frame else []
        windowed_events = WindowedEvents(get_time_keys, lambda name: settings.resolve_for_scope(name).window_days)
        self._keywords: dict[str, Keyword] = {}
        for name, keyword_frames in windowed_events.add_frames(frames, "keyword").items():
            self._keywords[name] = Keyword(settings)
            for keyword_frame in keyword_frames:
                self._keywords[name].add_events(keyword_frame)
        self.outside_window = windowed_events.count_outside()
        """The number of bids that are older than the window, for each keyword that has any."""
        warn_outside_window(self.outside_window)
        warn_unmatched_scopes("keywords", settings.keywords, self.keywords)

    @property
    def keywords(self) -> list[str]:
        """The sorted names of the keywords that have bids."""
        return sorted(self._keywords)

    def values(self, keyword: IdLike | None = None) -> list[dict[str, Any]]:
        """Return the `bidder-values` records of `keyword`, or of all keywords, in order of keyword and bidder id."""
        records = []
        for name, model in map(self._get_fitted_keyword, self.keywords if keyword is None else [keyword]):
            codes = model.bidder_ids.strings.argsort_codes(np.arange(len(model.bidder_ids)))
            _, arrays = model.get_bidder_columns(codes)
            columns: dict[str, list[Any]] = {"bidder_id": model.bidder_ids.strings[codes].tolist()}
            columns |= {field: replace_nan_with_none(array) for field, array in arrays.items()}
            columns["reason"] = [REASONS[code] for code in columns["reason"]]
            for row in zip(*columns.values(), strict=True):
                records.append({"keyword": name, **dict(zip(columns, row, strict=True)), "caveat": VALUES_CAVEAT})
        return records

    def tiers(self, keyword: IdLike) -> dict[str, Any]:
        """Return the `bid-tiers` record of `keyword`."""
        name, model = self._get_fitted_keyword(keyword)
        return {"keyword": name, **(model.build_tier_fields() or {})}

    def fit(self, keyword: IdLike) -> FitReport:
        """Return the goodness of fit, the click ratios and the histogram of `keyword`, as `/v1/bid-fit` does."""
        _, model = self._get_fitted_keyword(keyword)
        return model.build_fit_report()

    def residuals(self, keyword: IdLike, bidder_id: IdLike | None = None) -> ResidualReport:
        """Return all rows of `keyword`, or those of `bidder_id`, as `/v1/bid-residuals` does.

        `ts` is in epoch milliseconds. Raises ValueError for a `bidder_id` that has no bid on the keyword.
        """
        _, model = self._get_fitted_keyword(keyword)
        bidder = None
        if bidder_id is not None:
            [bidder] = model.bidder_ids.find_codes(coerce_id_column("bidder_id", bidder_id)).tolist()
            if bidder < 0:
                raise ValueError(f"bidder_id: expected one with a bid on the keyword, got {bidder_id!r}")
        row_count, rows = model.list_residuals(bidder)
        return ResidualReport(total=row_count, rows=rows, caveat=VALUES_CAVEAT)

    def _get_fitted_keyword(self, keyword: IdLike) -> tuple[str, Keyword]:
        name = coerce_id("keyword", keyword)
        if name not in self._keywords:
            raise ValueError(f"keyword: expected one that the bids have, got {name!r}")
        run_refresh(self._keywords[name].prepare_refresh())
        return name, self._keywords[name]
