// The cards of the segments page: reach curve, feature importances and rules. `record` is from /v1/segments.

import { computeTicks, renderIntervalChart, renderLineChart } from "../../components/charts.js";
import { renderInput } from "../../components/controls.js";
import { renderBadge, renderBarList, renderCard, renderDisclosure } from "../../components/display.js";
import { createElement } from "../../dom.js";
import {
  NULL_PLACEHOLDER,
  formatCompact,
  formatCount,
  formatInteger,
  formatPercent,
  formatRate,
  formatShortRate,
  formatTwoDecimals,
} from "../../formatters.js";
import { renderRuleSentence, renderRuleSql } from "./segment_rules.js";

/** The largest `reach` that /v1/audience accepts. */
export const MAX_REACH = 1e12;
const MAX_FEATURE_COUNT = 7;
const BADGES_BY_VERDICT = {
  target: { variant: "success", label: "Target" },
  avoid: { variant: "danger", label: "Avoid" },
  neutral: { variant: "neutral", label: "Neutral" },
};
const AVOID_REFERENCE_LABELS = {
  category: "the category's",
  advertisers: "the mean advertiser's",
  advertiser: "this advertiser's",
};

export function formatLift(lift) {
  return lift == null ? NULL_PLACEHOLDER : `${formatTwoDecimals(lift)}×`;
}

/** `audience` is from /v1/audience, and is undefined unless `params.reach` is valid. */
export function renderReachCard({ reach_curve, segments, base_rate }, audience, params) {
  const points = reach_curve.map(({ reach, rate }, index) => ({
    x: reach,
    y: rate ?? 0,
    variant: BADGES_BY_VERDICT[segments[index].verdict].variant,
    caption: `Best ${formatCount(index + 1, "segment")}: ${formatCount(reach, "user")} at ${formatRate(rate)}`,
  }));
  const chart = renderLineChart("Reach curve", points, {
    xTicks: computeTicks(0, points.at(-1).x, 6),
    formatX: formatCompact,
    formatY: formatShortRate,
    referenceLine: { y: base_rate, label: "Base rate" },
  });
  const inputAttributes = { type: "number", min: 1, max: MAX_REACH, value: params.reach ?? "", placeholder: "Users" };
  const reachInput = renderInput("Wanted reach", inputAttributes, (reach) => ({ reach }));
  const summary = audience ? renderAudienceSummary(audience) : "Joins the best segments into one rule, with its SQL.";
  return renderCard(
    "Reach curve",
    "Conversion rate by users reached, best segments first",
    chart,
    createElement("div.audience", {}, reachInput, createElement("p.muted", { "aria-live": "polite" }, summary)),
    audience?.rules.length > 0 && renderRuleSql(audience),
  );
}

function renderAudienceSummary({ rules, reach, rate, lift, enough }) {
  if (!rules.length) return "Every segment is one to avoid.";
  const audienceSize = `${formatCount(reach, "user")} in ${formatCount(rules.length, "segment")}`;
  const shortfallNote = enough ? "" : " That is all there are, without the segments to avoid.";
  return [
    createElement("b", {}, audienceSize),
    ` convert at ${formatRate(rate)}, a lift of ${formatLift(lift)}.${shortfallNote}`,
  ];
}

export function renderFeaturesCard({ importances }) {
  const sortedImportances = Object.entries(importances).sort(([, left], [, right]) => right - left);
  const displayedImportances = sortedImportances.slice(0, MAX_FEATURE_COUNT);
  const remainder = sortedImportances.slice(MAX_FEATURE_COUNT).reduce((sum, [, importance]) => sum + importance, 0);
  if (remainder) displayedImportances.push(["All others", remainder]);
  const bars = displayedImportances.map(([feature, importance]) => ({
    label: createElement("bdi", {}, feature),
    value: importance,
    valueText: formatPercent(importance),
  }));
  return renderCard("Features", "Share of what the rules explain", renderBarList(bars, 1));
}

export function renderRulesCard(record) {
  const maxRate = Math.max(record.base_rate, ...record.segments.map((segment) => segment.rate_high));
  const items = record.segments.map((segment) => renderSegment(segment, record, maxRate));
  const subtitle = "In the model's order. Bars are 95% intervals, and the dashed line is the base rate";
  return renderCard("Rules", subtitle, createElement("ol.segments", {}, items));
}

function renderSegment(segment, { base_rate, reputation_feature }, maxRate) {
  const { variant, label } = BADGES_BY_VERDICT[segment.verdict];
  const { rate, rate_low, rate_high } = segment;
  const renderCaptioned = (selector, content, caption) =>
    createElement(selector, {}, content, createElement("span.muted", {}, caption));
  const intervalChart = renderIntervalChart({
    low: rate_low,
    value: rate,
    high: rate_high,
    referenceValue: base_rate,
    maxValue: maxRate,
    variant,
  });
  const reach = createElement("b", {}, formatInteger(segment.reach));
  return createElement(
    "li",
    { "data-key": segment.sql },
    renderBadge(variant, label),
    createElement(
      "p.rule",
      {},
      renderRuleSentence(segment.rule, reputation_feature),
      segment.retargeting && [" ", renderBadge("warning", "Retargeting")],
    ),
    renderCaptioned("p.lift", createElement("b", {}, formatLift(segment.lift)), "lift"),
    renderCaptioned("p.rate", intervalChart, `${formatRate(rate)} (${formatRate(rate_low)}–${formatRate(rate_high)})`),
    renderCaptioned("p.reach", reach, `${formatPercent(segment.share)} of users`),
    renderDisclosure("Evidence and SQL", createElement("p", {}, formatEvidence(segment)), renderRuleSql(segment)),
  );
}

/** `roi` and `avoid.spend_saved` are null in segments that are inherited from the level above. */
function formatEvidence({ conversions, rows, roi, low_roi, avoid, retargeting }) {
  const sentences = [`${formatCount(conversions, "conversion")} in ${formatCount(rows, "held-out row")}.`];
  if (roi !== null) {
    const lowRoiNote = low_roi ? ", which is too little for a target" : "";
    sentences.push(`It returns ${formatTwoDecimals(roi)} for each 1 spent${lowRoiNote}.`);
  }
  if (avoid) {
    sentences.push(`Its rate is ${formatPercent(avoid.ratio)} of ${AVOID_REFERENCE_LABELS[avoid.reference]}.`);
  }
  if (avoid?.spend_saved != null) {
    sentences.push(`Leaving it out would have saved ${formatTwoDecimals(avoid.spend_saved)} on those rows.`);
  }
  if (retargeting) sentences.push("It holds only users who have converted before.");
  return sentences.join(" ");
}
