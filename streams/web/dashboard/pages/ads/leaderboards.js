// The leaderboards of a category: line items, advertisers and users.

import { renderIdentifier } from "../../components/display.js";
import { LeaderboardPage, createSortableColumn } from "../../components/leaderboard.js";
import { ADS } from "../../domains.js";
import { formatDate, formatSignificant, formatTwoDecimals } from "../../formatters.js";
import { buildHref } from "../../router.js";

export const lineItemsPage = new LeaderboardPage({
  title: "Line items",
  description: "Scored by the users they convert; a category's scores sum to 1. Open one for its segments.",
  domain: ADS,
  output: "line-item-scores",
  idColumn: {
    field: "line_item_id",
    label: "Line item",
    getHref: getSegmentsHref,
    getRowKey: ({ line_item_id, advertiser_id }) => JSON.stringify([line_item_id, advertiser_id]),
  },
  columns: [
    { label: "Advertiser", type: "text", renderCell: renderAdvertiserLink },
    createSortableColumn("score", "Score", formatSignificant),
    createSortableColumn("users", "Users"),
    createSortableColumn("impressions", "Impressions"),
    createSortableColumn("clicks", "Clicks"),
    createSortableColumn("conversions", "Conversions"),
    createSortableColumn("cost", "Cost", formatTwoDecimals),
    createSortableColumn("value", "Value", formatTwoDecimals),
  ],
});

export const advertisersPage = new LeaderboardPage({
  title: "Advertisers",
  description: "Each scores the sum of its line items. Open one for its segments.",
  domain: ADS,
  output: "advertiser-scores",
  idColumn: { field: "advertiser_id", label: "Advertiser", getHref: getSegmentsHref },
  columns: [createSortableColumn("score", "Score", formatSignificant), createSortableColumn("users", "Users")],
});

export const usersPage = new LeaderboardPage({
  title: "Users",
  description: "Scored by the line items they convert on. Those who score 0 are not listed.",
  domain: ADS,
  output: "user-scores",
  idColumn: { field: "user_id", label: "User" },
  columns: [
    createSortableColumn("score", "Score", formatSignificant),
    { label: "Last event", renderCell: (user) => formatDate(user.last_ts) },
  ],
});

function getSegmentsHref({ category, advertiser_id, line_item_id }) {
  return buildHref("segments", { category, advertiser_id, line_item_id });
}

function renderAdvertiserLink({ category, advertiser_id }) {
  return renderIdentifier(advertiser_id, getSegmentsHref({ category, advertiser_id }));
}
