// The leaderboard of a keyword's bidders, and the detail page with one bidder's residuals.

import { fetchOptionalJson } from "../../api_client.js";
import { renderLineChart } from "../../components/charts.js";
import {
  renderBadge,
  renderCard,
  renderEmptyCard,
  renderHeading,
  renderIdentifier,
  renderStatistics,
  renderTable,
  renderUntrustedText,
} from "../../components/display.js";
import { LeaderboardPage, createSortableColumn } from "../../components/leaderboard.js";
import { paginateRows } from "../../components/pagination.js";
import { renderFreshness } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { BIDS } from "../../domains.js";
import {
  NULL_PLACEHOLDER,
  formatCompact,
  formatCount,
  formatDateTime,
  formatInteger,
  formatSignificant,
  formatThreeDecimals,
  selectTimeFormatter,
} from "../../formatters.js";
import { buildHref } from "../../router.js";
import { FIRST_PRICE_CAVEAT, REASON_DESCRIPTIONS } from "./messages.js";

const MAX_RESIDUAL_COUNT = 500;
/** The standard normal quantile of a two-sided 95% interval. */
const Z_95 = 1.96;
const RESIDUAL_COLUMNS = [
  { label: "Auction, UTC", type: "subject", renderCell: (row) => formatDateTime(row.ts) },
  { label: "Position", renderCell: (row) => formatInteger(row.position) },
  { label: "Bid", renderCell: (row) => formatSignificant(row.bid) },
  { label: "Bid below", renderCell: (row) => formatSignificant(row.next_bid) },
  { label: "Click ratio", renderCell: (row) => formatThreeDecimals(row.click_ratio) },
  { label: "Residual", renderCell: (row) => formatSignificant(row.residual) },
];

export const biddersPage = new LeaderboardPage({
  title: "Bidders",
  description: `What a click is worth to each. ${FIRST_PRICE_CAVEAT}`,
  domain: BIDS,
  output: "bidder-values",
  idColumn: {
    field: "bidder_id",
    label: "Bidder",
    getHref: ({ keyword, bidder_id }) => buildHref("bidder", { keyword, bidder_id }),
  },
  columns: [
    createSortableColumn("mean_bid", "Mean bid", formatSignificant),
    createSortableColumn("value", "Value", formatSignificant),
    {
      label: "95% margin",
      renderCell: ({ reason, error }) => (reason ? renderBadge("neutral", reason) : formatMarginOfError(error)),
    },
    createSortableColumn("residual", "Residual", formatSignificant),
    createSortableColumn("tier", "Tier"),
    createSortableColumn("bids", "Bids"),
  ],
});

export const bidderDetailPage = {
  title: "Bidder",
  parentPage: "bidders",
  idParam: "bidder_id",
  domain: BIDS,
  pollIntervalMs: 5000,

  async fetchData({ keyword, bidder_id }) {
    const [record, residuals] = await Promise.all([
      fetchOptionalJson("bidder-values", { keyword, bidder_id }),
      fetchOptionalJson("bid-residuals", { keyword, bidder_id, limit: MAX_RESIDUAL_COUNT }),
    ]);
    return { record, residuals };
  },

  renderContent({ record, residuals }, params) {
    const { keyword, bidder_id } = params;
    const biddersHref = buildHref("bidders", { keyword });
    const heading = renderHeading(renderUntrustedText(bidder_id), [
      "A bidder on ",
      renderIdentifier(keyword, biddersHref),
    ]);
    if (!record || !residuals) {
      const backLink = createElement("a.button", { href: biddersHref }, "See all bidders");
      return [heading, renderEmptyCard("No such bidder", "The last pass saw no bid of theirs.", backLink)];
    }
    return [
      heading,
      renderBidderStatistics(record),
      residuals.rows.length
        ? renderResidualsCard(residuals, params)
        : renderEmptyCard("Never above another bidder", "The lowest bid of an auction tells no value."),
      renderFreshness(residuals.freshness),
    ];
  },
};

function formatMarginOfError(standardError) {
  return standardError === null ? NULL_PLACEHOLDER : `± ${formatSignificant(Z_95 * standardError)}`;
}

function renderBidderStatistics(record) {
  return renderStatistics(
    {
      label: "Value",
      value: formatSignificant(record.value),
      caption: REASON_DESCRIPTIONS[record.reason] ?? `${formatMarginOfError(record.error)} a click`,
    },
    {
      label: "Mean bid",
      value: formatSignificant(record.mean_bid),
      caption: `In ${formatCount(record.bids, "auction")}`,
    },
    { label: "Tier", value: formatInteger(record.tier), caption: "Counted from the cheapest" },
    {
      label: "Residual",
      value: formatSignificant(record.residual),
      caption: record.rows ? `At most ${formatSignificant(record.max_residual)}` : "No rows",
    },
  );
}

function renderResidualsCard({ total, rows }, params) {
  const points = rows.map(({ ts, bid, residual }) => ({
    x: Date.parse(ts),
    y: residual,
    caption: `${formatDateTime(ts)} · bid ${formatSignificant(bid)} · residual ${formatSignificant(residual)}`,
  }));
  const startMs = points[0].x;
  const endMs = points.at(-1).x;
  const chart = renderLineChart("Residuals", points, {
    xTicks: [startMs, endMs],
    formatX: selectTimeFormatter(startMs, endMs),
    formatY: formatCompact,
  });
  const { pageRows, pagination } = paginateRows(rows.toReversed(), params);
  const table = renderTable("Residuals", RESIDUAL_COLUMNS, pageRows, (row) => row.ts);
  const limitNote = total > rows.length ? ` The newest ${formatInteger(rows.length)} of ${formatInteger(total)}.` : "";
  const subtitle = `The model's bid less the real one. ${FIRST_PRICE_CAVEAT}${limitNote}`;
  return renderCard("Residuals", subtitle, chart, table, pagination);
}
