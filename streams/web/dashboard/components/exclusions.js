// The features that the protected-attribute policy excluded from a model.

import { renderCard, renderTable, renderUntrustedText } from "./display.js";

const COLUMNS = [
  { type: "subject", label: "Feature", renderCell: (exclusion) => renderUntrustedText(formatLabel(exclusion)) },
  { type: "text", label: "Reason", renderCell: ({ reason }) => renderUntrustedText(reason) },
];

/** Return null if `record` excludes nothing. A record of an earlier release has `excluded_features` at most. */
export function renderExclusionsCard({ exclusions = [], excluded_features = [] }) {
  const rows = exclusions.length
    ? exclusions
    : excluded_features.map((feature) => ({ feature, level: null, reason: "known after the next retraining" }));
  if (!rows.length) return null;
  const table = renderTable("Excluded features", COLUMNS, rows, (row) => rows.indexOf(row));
  return renderCard("Never used", "Features and levels that were excluded, and why", table);
}

function formatLabel({ feature, level }) {
  return level === null ? feature : `${feature} has ${level}`;
}
