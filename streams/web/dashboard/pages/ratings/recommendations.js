// The leaderboard of a catalog's users, and the detail page with one user's recommendations.

import { fetchJson } from "../../api_client.js";
import {
  renderCard,
  renderEmptyCard,
  renderHeading,
  renderIdentifier,
  renderTable,
  renderUntrustedText,
} from "../../components/display.js";
import { LeaderboardPage, createSortableColumn } from "../../components/leaderboard.js";
import { renderFreshness } from "../../components/scope_views.js";
import { RATINGS } from "../../domains.js";
import { NULL_PLACEHOLDER, formatCount, formatInteger, formatSentence, formatTwoDecimals } from "../../formatters.js";
import { buildHref } from "../../router.js";

export const recommendationsPage = new LeaderboardPage({
  title: "Recommendations",
  description: "Each user's best unseen items above the cutoff. Open a user for their list.",
  domain: RATINGS,
  output: "item-recommendations",
  idColumn: {
    field: "user_id",
    label: "User",
    getHref: ({ catalog, user_id }) => buildHref("rater", { catalog, user_id }),
  },
  columns: [
    {
      label: "Best item",
      type: "text",
      renderCell: ({ items }) => (items.length ? renderIdentifier(items[0].item_id) : NULL_PLACEHOLDER),
    },
    { label: "Predicted", renderCell: ({ items }) => formatTwoDecimals(items[0]?.rating) },
    { label: "Recommended", renderCell: ({ items }) => formatInteger(items.length) },
    createSortableColumn("ratings", "Rated"),
  ],
});

export const userDetailPage = {
  title: "User",
  parentPage: "recommendations",
  idParam: "user_id",
  domain: RATINGS,
  pollIntervalMs: 5000,
  fetchData: ({ catalog, user_id }) => fetchJson("ratings/recommend", { catalog, user_id }),

  renderContent(recommendations, { catalog }) {
    const { user_id, cutoff, reason, items, freshness } = recommendations;
    const catalogLink = renderIdentifier(catalog, buildHref("recommendations", { catalog }));
    const defaultReason = `no unseen item is predicted to reach the cutoff of ${formatTwoDecimals(cutoff)}`;
    return [
      renderHeading(renderUntrustedText(user_id), ["A user of ", catalogLink]),
      items.length ? renderItemsCard(recommendations) : renderNoRecommendations(reason ?? defaultReason),
      renderFreshness(freshness),
    ];
  },
};

export function renderNoRecommendations(reason) {
  return renderEmptyCard("Nothing is recommended", formatSentence(reason));
}

function renderItemsCard({ ratings: ratingCount, cutoff, items }) {
  const columns = [
    { label: "Rank", type: "rank", renderCell: (item) => formatInteger(items.indexOf(item) + 1) },
    { label: "Item", type: "subject", renderCell: (item) => renderIdentifier(item.item_id) },
    { label: "Predicted rating", renderCell: (item) => formatTwoDecimals(item.rating) },
  ];
  const table = renderTable("Recommended", columns, items, (item) => item.item_id);
  const basis = ratingCount
    ? `From ${formatCount(ratingCount, "rating")}.`
    : "They have rated nothing, and count as average.";
  return renderCard("Recommended", `${basis} The cutoff is ${formatTwoDecimals(cutoff)}.`, table);
}
