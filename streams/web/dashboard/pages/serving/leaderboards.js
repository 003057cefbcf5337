// The leaderboard of a placement's items by click-through rate.

import { LeaderboardPage, createSortableColumn } from "../../components/leaderboard.js";
import { SERVING } from "../../domains.js";
import { formatRate } from "../../formatters.js";

export const itemsPage = new LeaderboardPage({
  title: "Items",
  description: "The click rate to expect now of the average user. Recent displays count most.",
  domain: SERVING,
  output: "item-scores",
  idColumn: { field: "item_id", label: "Item" },
  columns: [
    createSortableColumn("ctr", "Expected rate", formatRate),
    createSortableColumn("displays", "Displays"),
    createSortableColumn("clicks", "Clicks"),
    { label: "Rate as logged", renderCell: (item) => formatRate(item.clicks / item.displays) },
  ],
});
