// The overview page: throughput, lag, health problems, worker processes and the largest scopes.

import { fetchJson } from "../../api_client.js";
import { renderLineChart } from "../../components/charts.js";
import {
  renderBadge,
  renderCard,
  renderHeading,
  renderIdentifier,
  renderList,
  renderMeter,
  renderStatistics,
  renderTable,
} from "../../components/display.js";
import { renderGettingStarted } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { findDomain, getEnabledDomains } from "../../domains.js";
import {
  NULL_PLACEHOLDER,
  formatCompact,
  formatCount,
  formatDateTime,
  formatDuration,
  formatInteger,
  formatLocalTime,
  formatPercent,
} from "../../formatters.js";
import { buildHref } from "../../router.js";
import { sortByEventCount } from "../../scope_selection.js";
import { HISTORY_DURATION_MS, ThroughputHistory } from "./throughput_history.js";

const MAX_SCOPE_COUNT = 20;
const SUGGESTED_DOMAIN_COUNT = 2;
const MINUTE_MS = 60_000;

const throughputHistory = new ThroughputHistory();

const THROUGHPUT_CHART = {
  title: "Throughput",
  subtitle: "Events accepted a second",
  sampleField: "acceptedPerSecond",
  formatY: formatCompact,
  formatSample: ({ acceptedPerSecond, refusedPerSecond }) =>
    `${formatInteger(acceptedPerSecond)} accepted and ${formatInteger(refusedPerSecond)} refused a second`,
};
const LAG_CHART = {
  title: "Lag",
  subtitle: "Of the worker that is furthest behind",
  sampleField: "lagSeconds",
  formatY: formatDuration,
  formatSample: ({ lagSeconds }) => formatDuration(lagSeconds),
};
const WORKER_COLUMNS = [
  { label: "Address", type: "subject", renderCell: ({ address }) => renderIdentifier(address) },
  { label: "State", type: "text", renderCell: renderWorkerState },
  { label: "Shards", type: "text", renderCell: renderWorkerShards },
  {
    label: "Events a second",
    renderCell: ({ address, status }) => formatInteger(status && throughputHistory.getAcceptedPerSecond(address)),
  },
  { label: "Lag", renderCell: ({ status }) => (status ? formatDuration(status.lag_seconds) : NULL_PLACEHOLDER) },
];
const SCOPE_COLUMNS = [
  { label: "Name", type: "subject", renderCell: (summary) => renderIdentifier(summary.scope, getScopeHref(summary)) },
  { label: "Kind", type: "text", renderCell: ({ domain }) => findDomain(domain)?.scopeLabel ?? domain },
  { label: "Shard", renderCell: ({ shard }) => shard },
  { label: "Events", renderCell: ({ events }) => formatInteger(events) },
  { label: "Newest event, UTC", renderCell: ({ freshness }) => formatDateTime(freshness.newest_event) },
  { label: "Exact scores", renderCell: ({ freshness }) => formatStaleness(freshness.pass_seconds) },
  { label: "Models", renderCell: ({ freshness }) => formatStaleness(freshness.retraining_seconds) },
];

export const overviewPage = {
  title: "Overview",
  pollIntervalMs: 2000,

  async fetchData() {
    const { shards: shardCount, workers } = await fetchJson("workers");
    throughputHistory.recordStatuses(workers, Date.now());
    // /v1/scopes fails during a restore, and the page must still show the restore's progress.
    const scopesResponse = await fetchJson("scopes").catch(() => null);
    return { shardCount, workers, scopes: scopesResponse?.scopes };
  },

  renderContent({ shardCount, workers, scopes }) {
    const problemItems = workers.flatMap(renderProblemItems);
    const suggestedDomains = getEnabledDomains().slice(0, SUGGESTED_DOMAIN_COUNT);
    const workerTable = renderTable("Worker processes", WORKER_COLUMNS, workers, (worker) => worker.address);
    return [
      renderHeading("Overview", "What is coming in, and how far behind the scores are."),
      problemItems.length > 0 && renderCard("Needs attention", null, createElement("ul.problems", {}, problemItems)),
      scopes?.length === 0 && createElement("div.card", {}, renderGettingStarted("No events yet", suggestedDomains)),
      renderDeploymentStatistics(workers, shardCount),
      createElement("div.columns", {}, renderHistoryCard(THROUGHPUT_CHART), renderHistoryCard(LAG_CHART)),
      renderCard("Worker processes", null, workerTable),
      scopes?.length > 0 && renderScopesCard(scopes),
    ];
  },
};

function renderDeploymentStatistics(workers, shardCount) {
  const statuses = workers.map((worker) => worker.status).filter(Boolean);
  const sumField = (field) => statuses.reduce((sum, status) => sum + status[field], 0);
  const activeShardCount = new Set(statuses.flatMap((status) => status.shards)).size;
  // Each worker reports the backlog of the whole consumer group, so the counts are not summed.
  const unreadCounts = statuses.map((status) => status.unread).filter((count) => count !== null);
  const maxLagSeconds = Math.max(0, ...statuses.map((status) => status.lag_seconds));
  return renderStatistics(
    {
      label: "Events a second",
      value: formatInteger(throughputHistory.latestSample?.acceptedPerSecond),
      caption: `${formatInteger(sumField("accepted"))} accepted since start`,
    },
    {
      label: "Lag",
      value: formatDuration(maxLagSeconds),
      caption: unreadCounts.length ? `${formatCount(Math.max(...unreadCounts), "record")} unread` : "Backlog unknown",
    },
    {
      label: "Refused",
      value: formatInteger(sumField("refused")),
      caption: createElement("a", { href: buildHref("dead-letters") }, "See the dead letters"),
    },
    {
      label: "Shards at work",
      value: `${activeShardCount} of ${shardCount}`,
      caption: `On ${formatCount(statuses.length, "worker")}`,
    },
  );
}

function renderHistoryCard({ title, subtitle, sampleField, formatY, formatSample }) {
  const { samples } = throughputHistory;
  const endMs = samples.at(-1)?.timeMs ?? Date.now();
  const sampledMs = endMs - samples[0]?.timeMs || 1;
  const rangeMs = Math.min(HISTORY_DURATION_MS, MINUTE_MS * Math.ceil(sampledMs / MINUTE_MS));
  const points = samples.map((sample) => ({
    x: sample.timeMs,
    y: sample[sampleField],
    hasGapBefore: sample.hasGapBefore,
    caption: `${formatLocalTime(sample.timeMs)} · ${formatSample(sample)}`,
  }));
  const xTicks = [endMs - rangeMs, endMs - rangeMs / 2, endMs];
  const chart = renderLineChart(title, points, { xTicks, formatX: formatLocalTime, formatY, suggestedMaxY: 2 });
  return renderCard(title, subtitle, chart);
}

function renderProblemItems({ address, status, error }) {
  const renderItem = (badgeText, ...description) =>
    createElement("li", {}, renderBadge("danger", badgeText), createElement("span", {}, description));
  if (!status) return [renderItem("No answer", error)];
  return [
    ...status.problems.map((problem) => renderItem("Stuck", `${address}: ${problem}`)),
    ...Object.entries(status.stopped_topics).map(([topic, reason]) => renderItem("Not read", `${topic}: ${reason}`)),
    ...status.failed_scopes.map(({ scope, part }) =>
      renderItem("Failed", `The ${part} of `, createElement("bdi", {}, scope), ` failed. See the log of ${address}.`),
    ),
  ];
}

function renderWorkerState(worker) {
  const { status } = worker;
  if (!status) return renderBadge("danger", "No answer");
  if (renderProblemItems(worker).length) return renderBadge("danger", "Needs attention");
  if (status.restoring.length) return renderBadge("warning", "Restoring");
  if (!status.ready) return renderBadge("warning", "Starting");
  return renderBadge("success", status.settled ? "Up to date" : "Scoring");
}

function renderWorkerShards({ status }) {
  if (!status) return NULL_PLACEHOLDER;
  const renderRestoreProgress = ({ shard, stage, done, total }) => [
    `Shard ${shard}: ${stage} ${total ? formatPercent(done / total) : ""}`,
    renderMeter(total && done / total),
  ];
  return [
    renderList("ul.shards", status.shards),
    renderList("ul.restores", status.restoring.map(renderRestoreProgress)),
  ];
}

function formatStaleness(seconds) {
  return seconds ? `${formatDuration(seconds)} behind` : "Current";
}

/** Return the link to a scope's default page, or undefined if the dashboard has no pages for its domain. */
function getScopeHref(summary) {
  const domain = findDomain(summary.domain);
  return domain && buildHref(domain.defaultPage, { [domain.scopeParam]: summary.scope });
}

function renderScopesCard(scopes) {
  const largestScopes = sortByEventCount(scopes).slice(0, MAX_SCOPE_COUNT);
  const subtitle =
    scopes.length > MAX_SCOPE_COUNT && `The ${MAX_SCOPE_COUNT} largest of ${formatInteger(scopes.length)}`;
  const table = renderTable("Scopes", SCOPE_COLUMNS, largestScopes, ({ domain, scope }) => `${domain} ${scope}`);
  return renderCard("Scopes", subtitle, table);
}
