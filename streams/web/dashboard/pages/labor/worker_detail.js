// The detail page of one worker: rating history, skill ratings and the ledger of jobs.

import { fetchOptionalJson } from "../../api_client.js";
import { renderLineChart } from "../../components/charts.js";
import {
  renderBadge,
  renderBarList,
  renderCard,
  renderDisclosure,
  renderEmptyCard,
  renderHeading,
  renderIdentifier,
  renderList,
  renderStatistics,
  renderTable,
  renderUntrustedText,
} from "../../components/display.js";
import { paginateRows } from "../../components/pagination.js";
import { renderFreshness } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { LABOR } from "../../domains.js";
import {
  NULL_PLACEHOLDER,
  createFixedPointFormatter,
  formatCompact,
  formatCount,
  formatDate,
  formatDateTime,
  formatInteger,
  formatThreeDecimals,
  formatTwoDecimals,
  selectTimeFormatter,
} from "../../formatters.js";
import { buildHref, buildUpdatedHref } from "../../router.js";

const DEFAULT_JOB_COUNT = 200;
const MAX_JOB_COUNT = 1000;
const MAX_RIVAL_COUNT = 50;
const MAX_SKILL_BAR_COUNT = 6;
const VARIANTS_BY_ACTION = { hire: "success", interview: "accent", shortlist: "accent" };

const formatRatingChange = createFixedPointFormatter(2, { signDisplay: "exceptZero" });

export const workerDetailPage = {
  title: "Worker",
  parentPage: "workers",
  idParam: "worker_id",
  domain: LABOR,
  pollIntervalMs: 5000,

  async fetchData({ market, worker_id, older }) {
    const [record, ledger] = await Promise.all([
      fetchOptionalJson("worker-scores", { market, worker_id }),
      fetchOptionalJson("ledger", { market, worker_id, limit: older ? MAX_JOB_COUNT : DEFAULT_JOB_COUNT }),
    ]);
    return { record, ledger };
  },

  renderContent({ record, ledger }, params) {
    const { market, worker_id } = params;
    const workersHref = buildHref("workers", { market });
    const heading = renderHeading(renderUntrustedText(worker_id), [
      "A worker in ",
      renderIdentifier(market, workersHref),
    ]);
    if (!record || !ledger) {
      const hint = "No event in this market names them, or they were erased.";
      const backLink = createElement("a.button", { href: workersHref }, "See all workers");
      return [heading, renderEmptyCard("No such worker", hint, backLink)];
    }
    const charts = createElement(
      "div.columns.wide-first",
      {},
      renderRatingCard(ledger, params),
      renderSkillsCard(record),
    );
    return [
      heading,
      renderWorkerStatistics(record),
      ledger.entries.length
        ? [charts, renderLedgerCard(ledger, params)]
        : renderEmptyCard("No rated jobs yet", "Their rating moves once an employer acts on an application."),
      renderFreshness(ledger.freshness),
    ];
  },
};

function renderWorkerStatistics({ rating, hire_score, hires, jobs, stars }) {
  return renderStatistics(
    { label: "Rating", value: formatTwoDecimals(rating), caption: "Everyone starts at 1" },
    { label: "Hire score", value: formatThreeDecimals(hire_score), caption: "Ranks a job's applicants" },
    { label: "Hires", value: formatInteger(hires), caption: `In ${formatCount(jobs, "job")}` },
    {
      label: "Stars",
      value: formatTwoDecimals(stars),
      caption: stars === null ? "No reviews" : "Mean of their reviews",
    },
  );
}

function getChangeVariant(ratingChange) {
  if (ratingChange > 0) return "success";
  return ratingChange < 0 ? "danger" : "neutral";
}

function renderRatingCard({ jobs: jobCount, entries }, { older }) {
  const points = entries.map(({ ts, action, change, rating }) => ({
    x: Date.parse(ts),
    y: rating,
    variant: getChangeVariant(change),
    caption: `${formatDate(ts)} · ${action} · ${formatRatingChange(change)} to ${formatTwoDecimals(rating)}`,
  }));
  const startMs = points[0].x;
  const endMs = points.at(-1).x;
  const chart = renderLineChart("Rating over time", points, {
    xTicks: [startMs, endMs],
    formatX: selectTimeFormatter(startMs, endMs),
    formatY: formatCompact,
    isStepped: true,
  });
  const olderJobsLink = !older && createElement("a", { href: buildUpdatedHref({ older: 1 }) }, "Show older ones");
  const subtitle =
    jobCount > entries.length
      ? [`The newest ${formatInteger(entries.length)} of ${formatCount(jobCount, "job")}. `, olderJobsLink]
      : "After each job";
  return renderCard("Rating over time", subtitle, chart);
}

function renderSkillsCard({ market, skills }) {
  const skillRatings = Object.entries(skills).sort(([, left], [, right]) => right - left);
  const bars = skillRatings.slice(0, MAX_SKILL_BAR_COUNT).map(([skill, rating]) => ({
    label: renderIdentifier(skill, buildHref("workers", { market, skill })),
    value: rating,
    valueText: formatTwoDecimals(rating),
  }));
  const overflowItems = skillRatings
    .slice(MAX_SKILL_BAR_COUNT)
    .map(([skill, rating]) => `${skill}: ${formatTwoDecimals(rating)}`);
  return renderCard(
    "Skills",
    skillRatings.length ? "Their rating in each" : "None of their jobs names a skill that they claim.",
    renderBarList(bars),
    overflowItems.length > 0 &&
      renderDisclosure(`${overflowItems.length} more`, renderList("ul.plain-list", overflowItems)),
  );
}

function renderLedgerCard({ entries }, params) {
  const renderEmployer = ({ employer_id }) => (employer_id ? renderIdentifier(employer_id) : NULL_PLACEHOLDER);
  const renderOutcome = ({ action }) => renderBadge(VARIANTS_BY_ACTION[action] ?? "neutral", action);
  const renderChange = ({ change }) => createElement(`b.${getChangeVariant(change)}`, {}, formatRatingChange(change));
  const columns = [
    { label: "Job", type: "subject", renderCell: (entry) => renderIdentifier(entry.job_id) },
    { label: "Time, UTC", type: "text", renderCell: (entry) => formatDateTime(entry.ts) },
    { label: "Employer", type: "text", renderCell: renderEmployer },
    { label: "Outcome", type: "text", renderCell: renderOutcome },
    { label: "Against", type: "text", renderCell: (entry) => renderRivals(entry.rivals, params.market) },
    { label: "Change", renderCell: renderChange },
    { label: "Rating", renderCell: (entry) => formatTwoDecimals(entry.rating) },
  ];
  const { pageRows, pagination } = paginateRows(entries.toReversed(), params);
  const table = renderTable("Ledger", columns, pageRows, (entry) => entry.job_id);
  return renderCard("Ledger", "Newest first", table, pagination);
}

function renderRivals(actionsByWorkerId, market) {
  const rivals = Object.entries(actionsByWorkerId);
  if (!rivals.length) return "Nobody";
  const renderRival = ([worker_id, action]) => {
    const link = renderIdentifier(worker_id, buildHref("worker", { market, worker_id }));
    return createElement("li", {}, link, " ", createElement("span.muted", {}, action));
  };
  const omittedCount = rivals.length - MAX_RIVAL_COUNT;
  const list = createElement(
    "ul.plain-list",
    {},
    rivals.slice(0, MAX_RIVAL_COUNT).map(renderRival),
    omittedCount > 0 && createElement("li.muted", {}, `and ${formatInteger(omittedCount)} more`),
  );
  return renderDisclosure(formatCount(rivals.length, "rival"), list);
}
