// The price tiers page: a keyword's bid histogram, its tiers and the fit of the equilibrium model.

import { fetchJson, fetchOptionalJson } from "../../api_client.js";
import { renderLineChart } from "../../components/charts.js";
import {
  renderBarList,
  renderCard,
  renderEmptyCard,
  renderHeading,
  renderStatistics,
  renderTable,
} from "../../components/display.js";
import { renderFreshness, renderScopeSelect } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { BIDS } from "../../domains.js";
import { formatCompact, formatCount, formatInteger, formatPercent, formatSignificant } from "../../formatters.js";
import { buildHref } from "../../router.js";
import { FIRST_PRICE_CAVEAT, REASON_DESCRIPTIONS } from "./messages.js";

const TARGET_BIN_COUNT = 80;
/** In natural logarithms of the price. Each bin's width is a multiple of this. */
const MIN_BIN_WIDTH = 0.02;
/** As a fraction of the x axis. Closer tick labels would overlap. */
const MIN_TICK_SPACING = 0.14;
const MAX_CLICK_RATIO_COUNT = 8;

export const priceTiersPage = {
  title: "Price tiers",
  domain: BIDS,
  pollIntervalMs: 5000,

  async fetchData({ keyword }) {
    const [record, fit] = await Promise.all([
      fetchOptionalJson("bid-tiers", { keyword }),
      fetchJson("bid-fit", { keyword }),
    ]);
    return { record, fit };
  },

  renderContent({ record, fit }, { keyword }, scope) {
    const description = "Where a keyword's bids cluster, and what they tell.";
    const heading = renderHeading("Price tiers", description, renderScopeSelect(scope));
    if (!record || !fit.histogram.length) {
      return [heading, renderEmptyCard("Not fitted yet", "The next pass will fit this keyword.")];
    }
    const histogram = renderHistogram(fit.histogram, record.tiers);
    return [
      heading,
      renderFitStatistics(record, fit, keyword),
      renderCard("Bids by price", `${record.caveat}.`, histogram, renderTierTable(record.tiers)),
      createElement("div.columns", {}, renderClickRatiosCard(fit), renderReasonsCard(fit)),
      renderFreshness(fit.freshness),
    ];
  },
};

function renderFitStatistics(record, fit, keyword) {
  const biddersHref = buildHref("bidders", { keyword });
  const biddersLink = createElement("a", { href: biddersHref }, `Of ${formatCount(fit.bidders, "bidder")}`);
  return renderStatistics(
    { label: "Tiers", value: formatInteger(record.tiers.length), caption: `In ${formatCount(record.bids, "bid")}` },
    { label: "With a value", value: formatInteger(fit.valued), caption: biddersLink },
    { label: "Gain", value: fit.gain < 0 ? "None" : formatPercent(fit.gain), caption: "Over outbidding by a constant" },
    {
      label: "Residual",
      value: formatSignificant(fit.residual),
      caption: fit.rows ? `${formatPercent(fit.close_share)} of bids within 5%` : "No rivals",
    },
  );
}

/** Plot `priceCounts`, ascending [price, count] pairs, on a logarithmic axis with ticks at the bounds of `tiers`. */
function renderHistogram(priceCounts, tiers) {
  const logStart = Math.log(priceCounts[0][0]) - MIN_BIN_WIDTH * 0.75;
  const logEnd = Math.log(priceCounts.at(-1)[0]) + MIN_BIN_WIDTH;
  const binWidth = MIN_BIN_WIDTH * Math.ceil((logEnd - logStart) / TARGET_BIN_COUNT / MIN_BIN_WIDTH);
  const binCounts = Array(Math.ceil((logEnd - logStart) / binWidth) + 1).fill(0);
  for (const [price, bidCount] of priceCounts) {
    binCounts[Math.floor((Math.log(price) - logStart) / binWidth)] += bidCount;
  }
  const points = binCounts.map((bidCount, index) => {
    const logPrice = logStart + index * binWidth;
    const priceRange = `${formatLogPrice(logPrice)} to ${formatLogPrice(logPrice + binWidth)}`;
    return { x: logPrice, y: bidCount, caption: `${priceRange} · ${formatCount(bidCount, "bid")}` };
  });
  const xTicks = computeTierTicks(tiers, logStart, points.at(-1).x);
  const chartOptions = { xTicks, formatX: formatLogPrice, formatY: formatCompact, isStepped: true };
  return renderLineChart("Bids by price", points, chartOptions);
}

function formatLogPrice(logPrice) {
  return formatSignificant(Math.exp(logPrice));
}

/** Return both ends of the axis and, between them, the tier bounds that are MIN_TICK_SPACING apart. */
function computeTierTicks(tiers, axisStart, axisEnd) {
  const minSpacing = MIN_TICK_SPACING * (axisEnd - axisStart);
  const ticks = [axisStart];
  for (const tier of tiers.slice(1)) {
    const logBound = Math.log(tier.low);
    if (Math.min(logBound - ticks.at(-1), axisEnd - logBound) > minSpacing) ticks.push(logBound);
  }
  return [...ticks, axisEnd];
}

function renderTierTable(tiers) {
  const getTierNumber = (tier) => tiers.indexOf(tier) + 1;
  const columns = [
    { label: "Tier", type: "subject", renderCell: (tier) => `Tier ${getTierNumber(tier)}` },
    { label: "From", renderCell: (tier) => formatSignificant(tier.low) },
    { label: "To", renderCell: (tier) => formatSignificant(tier.high) },
    { label: "Median", renderCell: (tier) => formatSignificant(tier.median) },
    { label: "Share of bids", renderCell: (tier) => formatPercent(tier.share) },
    { label: "Bidders", renderCell: (tier) => formatInteger(tier.bidders) },
  ];
  return renderTable("Tiers", columns, tiers, getTierNumber);
}

function renderClickRatiosCard({ click_ratios, valued: valuedBidderCount }) {
  const bars = click_ratios.slice(0, MAX_CLICK_RATIO_COUNT).map((ratio, index) => ({
    label: `Position ${index + 1}`,
    value: ratio,
    valueText: formatPercent(ratio),
  }));
  const subtitle = valuedBidderCount
    ? "The clicks of a position, as a share of those one higher"
    : "None, since no bidder has a value";
  return renderCard("Click ratios", subtitle, valuedBidderCount > 0 && renderBarList(bars, 1));
}

function renderReasonsCard({ reasons, bidders: bidderCount }) {
  const bars = Object.entries(reasons).map(([reason, count]) => ({
    label: REASON_DESCRIPTIONS[reason],
    value: count,
    valueText: formatInteger(count),
  }));
  return renderCard("Why bidders have no value", FIRST_PRICE_CAVEAT, renderBarList(bars, bidderCount));
}
