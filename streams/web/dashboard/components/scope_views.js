// Components that every domain's pages share: the scope selector, the freshness footnote and first-run instructions.

import { BASE_URL } from "../api_client.js";
import { createElement } from "../dom.js";
import { formatDateTime, formatDuration } from "../formatters.js";
import { renderCodeBlock } from "./code_block.js";
import { renderSelect } from "./controls.js";
import { renderEmptyState } from "./display.js";

/** Render the selector for a result of `selectScope`. Selecting a scope removes `dependentParams` from the URL. */
export function renderScopeSelect({ domain, availableNames, name }, ...dependentParams) {
  const removedParams = Object.fromEntries(dependentParams.map((param) => [param, null]));
  const getParamChanges = (scopeName) => ({ ...removedParams, [domain.scopeParam]: scopeName });
  return renderSelect(domain.scopeLabel, availableNames, name, getParamChanges);
}

export function renderFreshness({ newest_event, pass_seconds }) {
  const refreshState = pass_seconds
    ? `Changes have waited ${formatDuration(pass_seconds)} for the next exact pass.`
    : "Scores are exact.";
  return createElement("p.muted.footnote", {}, `Newest event: ${formatDateTime(newest_event)} UTC. ${refreshState}`);
}

/** Render an empty state with the shell commands that simulate and post events for each of `domains`. */
export function renderGettingStarted(title, domains) {
  if (!domains.length) return renderEmptyState(title, "This page fills by itself once events arrive.");
  const commands = domains.flatMap(({ name, inputTopic }) => [
    `marketrank simulate ${name} --events 30000 --out ${name}.jsonl`,
    `curl --data-binary @${name}.jsonl ${BASE_URL}v1/events/${inputTopic}`,
  ]);
  const topics = domains.map((domain) => domain.inputTopic).join(" or ");
  const tokenOption = createElement("code", {}, '-H "Authorization: Bearer $TOKEN"');
  return renderEmptyState(
    title,
    `This page fills by itself once ${topics} arrive. On a trial deployment, send simulated ones:`,
    renderCodeBlock("commands", commands.join("\n")),
    createElement("p.muted", {}, "If the server has a token, give curl ", tokenOption, "."),
  );
}
