// The cutoff page: a catalog's calibrated cutoff and its calibration curves.

import { fetchJson } from "../../api_client.js";
import { computeTicks, renderLineChart } from "../../components/charts.js";
import { renderCard, renderHeading, renderStatistics } from "../../components/display.js";
import { renderFreshness, renderScopeSelect } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { RATINGS } from "../../domains.js";
import {
  formatCompact,
  formatCount,
  formatInteger,
  formatPercent,
  formatRate,
  formatShortRate,
  formatThreeDecimals,
  formatTwoDecimals,
} from "../../formatters.js";
import { renderNoRecommendations } from "./recommendations.js";

export const cutoffPage = {
  title: "Cutoff",
  domain: RATINGS,
  pollIntervalMs: 5000,
  fetchData: ({ catalog }) => fetchJson("ratings/cutoff", { catalog }),

  renderContent(calibration, _params, scope) {
    const { reason, curve, freshness } = calibration;
    const description = "The lowest predicted rating at which enough recommendations are liked.";
    return [
      renderHeading("Cutoff", description, renderScopeSelect(scope)),
      renderCalibrationStatistics(calibration),
      reason && renderNoRecommendations(reason),
      curve.length > 1 && renderCurveCards(calibration),
      renderFreshness(freshness),
    ];
  },
};

function renderCalibrationStatistics({ cutoff, scale, at_cutoff, liked, target, rmse, tried, ratings, users, items }) {
  return renderStatistics(
    {
      label: "Cutoff",
      value: formatTwoDecimals(cutoff),
      caption: `On a scale of ${scale.map(formatCompact).join(" to ")}`,
    },
    {
      label: "Liked above it",
      value: formatRate(at_cutoff?.precision),
      caption: `Rated ${formatCompact(liked)} or more; target ${formatShortRate(target)}`,
    },
    {
      label: "Error",
      value: formatThreeDecimals(rmse),
      caption: tried ? `RMSE of the newest ${formatCount(tried, "rating")}` : "Not tried yet",
    },
    {
      label: "Ratings",
      value: formatInteger(ratings),
      caption: `${formatCount(users, "user")}, ${formatCount(items, "item")}`,
    },
  );
}

function renderCurveCards({ curve, target }) {
  const satisfactionCard = renderCurveCard(curve, {
    title: "Satisfaction",
    subtitle: "The share that a user likes, averaged over users",
    field: "satisfaction",
    formatY: formatPercent,
  });
  const unhappyShareCard = renderCurveCard(curve, {
    title: "Unhappy share",
    subtitle: "The share of all recommendations that are not liked",
    field: "unhappy",
    formatY: formatPercent,
    referenceLine: { y: 1 - target, label: `At most ${formatShortRate(1 - target)}` },
  });
  const perUserCard = renderCurveCard(curve, {
    title: "Recommendations per user",
    subtitle: "Among the ratings that were tried",
    field: "per_user",
    formatY: formatCompact,
  });
  return [createElement("div.columns", {}, satisfactionCard, unhappyShareCard), perUserCard];
}

/** Plot `field` of each point of `curve` against its cutoff. */
function renderCurveCard(curve, { title, subtitle, field, formatY, referenceLine }) {
  const points = curve.map((point) => ({
    x: point.cutoff,
    y: point[field],
    variant: "accent",
    caption: `Cutoff ${point.cutoff} · ${formatY(point[field])} · ${formatCount(point.pairs, "pair")}`,
  }));
  const xTicks = computeTicks(points[0].x, points.at(-1).x, 6);
  const chart = renderLineChart(title, points, { xTicks, formatX: formatCompact, formatY, referenceLine });
  return renderCard(title, `${subtitle}, by cutoff`, chart);
}
