"""The web routes of the bids domain: a keyword's tiers, its goodness of fit, and its residuals.

Class names, and the docstrings of classes and handlers, appear in the OpenAPI document.
"""

import asyncio
from typing import Any, Literal

import msgspec
import numpy as np
from fastapi import HTTPException, Request, Response

from ....models.bids.output_records import Reason
from ....models.bids.values import VALUES_CAVEAT
from ....models.columnar.string_column import StringColumn
from ....models.schema.output_record import Timestamp
from ....models.schema.timestamp_parser import format_timestamps
from ...web.api import Api, ScopeResponse
from ...web.json_schemas import get_output_record_type
from ...web.record_routes import Limit
from ...web.request_types import RequiredId
from .domain import BIDS
from .outputs import BID_TIERS


class BidFit(ScopeResponse):
    """`click_ratios` are from position 1 down, and `histogram` has a price and a count for each bin with bids.

    `close_share` is the share of rows whose residual is at most 5% of the bid.
    """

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


class BidResidual(msgspec.Struct):
    """`ts` is the start of the interval, and `residual` what the bid lacks to be that of the model."""

    ts: Timestamp
    bidder_id: str
    position: int
    bid: float
    next_bid: float
    click_ratio: float
    residual: float


class BidResiduals(ScopeResponse):
    """The newest of `total` rows, oldest first."""

    total: int
    rows: list[BidResidual]
    caveat: str


def add_routes(api: Api) -> None:
    """Register the bids domain's routes on `api`."""
    # Listing residuals repeats the fit, which needs memory in proportion to the keyword's bids.
    refit_lock = asyncio.Lock()

    @api.register_route("GET", "/v1/bid-tiers", get_output_record_type(BID_TIERS))
    async def get_tiers(request: Request, keyword: RequiredId) -> Response:
        """The keyword's price tiers, cheapest first, as they were last published."""
        resolved = await api.resolve_scope(request, BIDS, keyword)
        record = resolved.get_published_records(BID_TIERS, ())[0]
        if record is None:
            raise HTTPException(404, "the keyword has no bids, or has not been refreshed yet")
        return resolved.build_response(record)

    @api.register_route("GET", "/v1/bid-fit", BidFit)
    async def get_fit(request: Request, keyword: RequiredId) -> Response:
        """How well the first-price model fitted the keyword in its last refresh."""
        resolved = await api.resolve_scope(request, BIDS, keyword)
        return resolved.build_response(BidFit(**resolved.processor.keyword.build_fit_report()))

    @api.register_route("GET", "/v1/bid-residuals", BidResiduals)
    async def list_residuals(
        request: Request, keyword: RequiredId, bidder_id: RequiredId | None = None, limit: Limit = 100
    ) -> Response:
        """How far each bid of the last refresh lay from the model, for one bidder or for all."""
        resolved = await api.resolve_scope(request, BIDS, keyword)
        model = resolved.processor.keyword
        bidder = None
        if bidder_id is not None:
            [bidder] = model.bidder_ids.find_codes(StringColumn.from_strings([bidder_id])).tolist()
            if bidder < 0:
                raise HTTPException(404, "the keyword has no such bidder")
        async with refit_lock:
            row_count, rows = await asyncio.to_thread(model.list_residuals, bidder, limit)
        timestamps = format_timestamps(np.array([row["ts"] for row in rows], np.int64))
        # These dicts encode to the same JSON as `BidResidual`.
        formatted_rows: list[Any] = [{**row, "ts": ts} for row, ts in zip(rows, timestamps, strict=True)]
        return resolved.build_response(BidResiduals(row_count, formatted_rows, VALUES_CAVEAT))
