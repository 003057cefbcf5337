// The leaderboards of a market: workers, employers and jobs.

import { renderIdentifier } from "../../components/display.js";
import { LeaderboardPage, createSortableColumn } from "../../components/leaderboard.js";
import { LABOR } from "../../domains.js";
import { NULL_PLACEHOLDER, formatDate, formatThreeDecimals, formatTwoDecimals } from "../../formatters.js";
import { buildHref } from "../../router.js";

export const workersPage = new LeaderboardPage({
  title: "Workers",
  description: "Rated by how employers chose between them. Everyone starts at 1.",
  domain: LABOR,
  output: "worker-scores",
  idColumn: {
    field: "worker_id",
    label: "Worker",
    getHref: ({ market, worker_id }) => buildHref("worker", { market, worker_id }),
  },
  hasSkillFilter: true,
  columns: [
    createSortableColumn("rating", "Rating", formatTwoDecimals),
    createSortableColumn("hire_score", "Hire score", formatThreeDecimals),
    createSortableColumn("stars", "Stars", formatTwoDecimals),
    createSortableColumn("jobs", "Jobs"),
    createSortableColumn("hires", "Hires"),
    { label: "Last action", renderCell: (worker) => formatDate(worker.last_ts) },
  ],
});

export const employersPage = new LeaderboardPage({
  title: "Employers",
  description: "A weight from 0 to 1 says how much an employer's next job counts in the ratings.",
  domain: LABOR,
  output: "employer-scores",
  idColumn: { field: "employer_id", label: "Employer" },
  columns: [createSortableColumn("weight", "Weight", formatThreeDecimals), createSortableColumn("jobs", "Jobs")],
});

export const jobsPage = new LeaderboardPage({
  title: "Jobs",
  description: "Importance, from −1 to 1, is how far the employer agreed with the ratings.",
  domain: LABOR,
  output: "job-scores",
  idColumn: { field: "job_id", label: "Job" },
  columns: [
    { label: "Employer", type: "text", renderCell: renderEmployerLink },
    createSortableColumn("importance", "Importance", formatThreeDecimals),
    createSortableColumn("applicants", "Applicants"),
  ],
});

function renderEmployerLink({ market, employer_id }) {
  if (!employer_id) return NULL_PLACEHOLDER;
  return renderIdentifier(employer_id, buildHref("employers", { market, search: employer_id }));
}
