// The segments page: the targeting rules of a category, an advertiser or a line item.

import { fetchJson, fetchOptionalJson } from "../../api_client.js";
import { renderSelect } from "../../components/controls.js";
import { renderEmptyCard, renderHeading, renderStatistics } from "../../components/display.js";
import { renderExclusionsCard } from "../../components/exclusions.js";
import { renderScopeSelect } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { ADS } from "../../domains.js";
import {
  formatCount,
  formatDate,
  formatDuration,
  formatInteger,
  formatRate,
  formatSentence,
} from "../../formatters.js";
import { MAX_REACH, formatLift, renderFeaturesCard, renderReachCard, renderRulesCard } from "./segment_cards.js";

const MAX_OPTION_COUNT = 1000;

export const segmentsPage = {
  title: "Segments",
  domain: ADS,
  pollIntervalMs: 10_000,

  async fetchData(params) {
    const { category, advertiser_id, line_item_id } = params;
    const recordKey = { category, advertiser_id, line_item_id };
    const reach = parseReach(params.reach);
    const [record, audienceResponse, topAdvertisers, topLineItems] = await Promise.all([
      fetchOptionalJson("segments", recordKey),
      reach && fetchOptionalJson("audience", { ...recordKey, reach }),
      fetchJson("advertiser-scores/top", { category, limit: MAX_OPTION_COUNT }),
      advertiser_id && fetchJson("line-item-scores/top", { category, advertiser_id, limit: MAX_OPTION_COUNT }),
    ]);
    return {
      record,
      audience: audienceResponse?.audience,
      retrainingDelaySeconds: topAdvertisers.freshness.retraining_seconds,
      advertiserIds: topAdvertisers.records.map((advertiser) => advertiser.advertiser_id),
      lineItemIds: (topLineItems?.records ?? []).map((lineItem) => lineItem.line_item_id),
    };
  },

  renderContent({ record, audience, retrainingDelaySeconds, advertiserIds, lineItemIds }, params, scope) {
    const heading = renderHeading(
      "Segments",
      describeSource(record),
      renderScopeSelect(scope, "advertiser_id", "line_item_id"),
      renderAdvertiserSelect(advertiserIds, params),
      params.advertiser_id && renderLineItemSelect(lineItemIds, params),
    );
    if (!record?.segments.length) return [heading, renderNoSegments(record), record && renderExclusionsCard(record)];
    return [
      heading,
      renderSegmentStatistics(record),
      createElement(
        "div.columns.wide-first",
        {},
        renderReachCard(record, audience, params),
        renderFeaturesCard(record),
      ),
      renderRulesCard(record),
      renderExclusionsCard(record),
      createElement("p.muted.footnote", {}, formatProvenance(record, retrainingDelaySeconds)),
    ];
  },
};

/** Return `text` as an integer in [1, MAX_REACH], or null if it is not one. */
function parseReach(text) {
  const reach = Number(text);
  return Number.isInteger(reach) && reach >= 1 && reach <= MAX_REACH ? reach : null;
}

function renderAdvertiserSelect(advertiserIds, { advertiser_id = "" }) {
  const options = [{ value: "", label: "All advertisers" }, ...advertiserIds];
  return renderSelect("Advertiser", options, advertiser_id, (value) => ({ advertiser_id: value, line_item_id: null }));
}

function renderLineItemSelect(lineItemIds, { line_item_id = "" }) {
  const options = [{ value: "", label: "All line items" }, ...lineItemIds];
  return renderSelect("Line item", options, line_item_id, (value) => ({ line_item_id: value }));
}

/** Describe whether the segments of `record` were trained at the requested level or inherited from a higher one. */
function describeSource(record) {
  if (!record?.segments.length) return "Whom to target, and whom to avoid.";
  if (record.advertiser_id === null) {
    return "Whom to target, and whom to avoid. This view draws on every advertiser's spend.";
  }
  const requestedLevel = record.line_item_id === null ? "advertiser" : "line_item";
  const sourceLabel = record.source.replace("_", " ");
  return record.source === requestedLevel
    ? `Learnt from this ${sourceLabel}'s own events.`
    : `Borrowed from the ${sourceLabel}, whose figures these are.`;
}

/** `record` is null if the category has not been retrained yet. */
function renderNoSegments(record) {
  if (record) return renderEmptyCard("No segments", formatSentence(record.reason ?? "no rule was found"));
  return renderEmptyCard("Not trained yet", [
    "Segments appear here after the next retraining. To have it sooner, start marketrank with ",
    createElement("code", {}, "--set retrain_seconds=10"),
    ".",
  ]);
}

function renderSegmentStatistics({ segments, base_rate }) {
  const targetSegments = segments.filter((segment) => segment.verdict === "target");
  const avoidSegments = segments.filter((segment) => segment.verdict === "avoid");
  const maxLift = targetSegments.length ? Math.max(...targetSegments.map((segment) => segment.lift)) : null;
  return renderStatistics(
    { label: "Base rate", value: formatRate(base_rate), caption: "Of conversion, in the holdout" },
    { label: "Best lift", value: formatLift(maxLift), caption: "Of the segments to target" },
    createReachStatistic("Users to target", targetSegments),
    createReachStatistic("Users to avoid", avoidSegments),
  );
}

function createReachStatistic(label, segments) {
  const totalReach = segments.reduce((sum, segment) => sum + segment.reach, 0);
  return { label, value: formatInteger(totalReach), caption: `In ${formatCount(segments.length, "segment")}` };
}

function formatProvenance(record, retrainingDelaySeconds) {
  const dateRange = `${formatDate(record.window.start)} to ${formatDate(record.window.end)}`;
  const retrainingState = retrainingDelaySeconds
    ? `Newer events have waited ${formatDuration(retrainingDelaySeconds)} for the next retraining.`
    : "No newer events wait.";
  return `Measured from ${dateRange}; not a forecast. Version ${record.version}. ${retrainingState}`;
}
