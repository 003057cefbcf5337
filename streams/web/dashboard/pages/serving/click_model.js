// The click model page: a placement's scheme, its totals, its logit's nonzero terms and its excluded features.

import { fetchJson, fetchOptionalJson } from "../../api_client.js";
import {
  renderBarList,
  renderCard,
  renderDisclosure,
  renderEmptyCard,
  renderEmptyState,
  renderHeading,
  renderList,
  renderStatistics,
  renderTable,
  renderUntrustedText,
} from "../../components/display.js";
import { renderExclusionsCard } from "../../components/exclusions.js";
import { renderFreshness, renderScopeSelect } from "../../components/scope_views.js";
import { createElement } from "../../dom.js";
import { SERVING } from "../../domains.js";
import {
  createFixedPointFormatter,
  formatCount,
  formatInteger,
  formatPercent,
  formatRate,
  formatSentence,
  formatShortRate,
} from "../../formatters.js";

const SCHEME_LABELS = { bayes: "Bayesian", literal: "Literal", logit: "Lasso logit" };
const MAX_TERM_BAR_COUNT = 8;

const formatEffect = createFixedPointFormatter(3, { signDisplay: "exceptZero" });

const TERM_COLUMNS = [
  { label: "Term", type: "text", renderCell: (term) => renderUntrustedText(term.text) },
  { label: "Effect", renderCell: (term) => formatEffect(term.effect) },
  { label: "Coefficient", renderCell: (term) => formatEffect(term.coefficient) },
];

export const clickModelPage = {
  title: "Click model",
  domain: SERVING,
  pollIntervalMs: 5000,

  async fetchData({ placement }) {
    const [placementModel, logit] = await Promise.all([
      fetchJson("placement", { placement }),
      fetchOptionalJson("click-models", { placement, model: "logit" }),
    ]);
    return { placementModel, logit };
  },

  renderContent({ placementModel, logit }, _params, scope) {
    const { terms, freshness } = placementModel;
    const userTermList = renderList("ul.plain-list", terms.map(renderUntrustedText));
    return [
      renderHeading("Click model", "How this placement chooses, and what moves its clicks.", renderScopeSelect(scope)),
      renderPlacementStatistics(placementModel),
      renderLogit(logit),
      terms.length > 0 && createElement("div.card", {}, renderDisclosure("The user terms", userTermList)),
      renderExclusionsCard(placementModel),
      renderFreshness(freshness),
    ];
  },
};

function renderPlacementStatistics({ scheme, explore, displays, clicks, with_propensity, memberships, terms }) {
  const divideByDisplays = (count) => (displays ? count / displays : null);
  return renderStatistics(
    { label: "Scheme", value: SCHEME_LABELS[scheme], caption: `${formatShortRate(explore)} of choices explore` },
    {
      label: "Click rate",
      value: formatRate(divideByDisplays(clicks)),
      caption: `${formatCount(clicks, "click")} in the window`,
    },
    {
      label: "Displays",
      value: formatInteger(displays),
      caption: `${formatPercent(divideByDisplays(with_propensity))} have a propensity`,
    },
    { label: "User terms", value: formatInteger(terms.length), caption: describeEncoding(terms, memberships) },
  );
}

function describeEncoding(terms, usesMemberships) {
  if (!terms.length) return "All users count as one";
  return usesMemberships ? "Read as memberships" : "Read as free features";
}

/** `logit` is null before the first retraining, and has a `reason` if it could not be fitted. */
function renderLogit(logit) {
  if (!logit || logit.reason) {
    const hint = logit ? formatSentence(logit.reason) : "It is fitted at the next retraining.";
    return renderEmptyCard("No lasso logit yet", hint);
  }
  const interactions = logit.terms.filter(isInteraction);
  const mainEffects = logit.terms.filter((term) => !isInteraction(term));
  const selectedCount = `${formatInteger(interactions.length)} of ${formatInteger(logit.interactions)}`;
  const displayCount = formatCount(logit.displays, "display");
  return createElement(
    "div.columns",
    {},
    renderTermsCard("Interactions", `${selectedCount} survived the lasso. The weakest may be chance.`, interactions),
    renderTermsCard("Main effects", `Log odds per standard deviation, on the last ${displayCount}.`, mainEffects),
  );
}

function isInteraction(term) {
  return [term.user, term.item, term.time].filter((factor) => factor !== null).length > 1;
}

function renderTermsCard(title, subtitle, terms) {
  if (!terms.length) {
    return renderCard(title, subtitle, renderEmptyState("None survived", "The clicks so far show no such effect."));
  }
  const bars = terms.slice(0, MAX_TERM_BAR_COUNT).map(({ text, effect }) => ({
    label: renderUntrustedText(text),
    value: effect,
    valueText: formatEffect(effect),
  }));
  const table = renderTable(title, TERM_COLUMNS, terms, (term) => term.text);
  return renderCard(title, subtitle, renderBarList(bars), renderDisclosure("All that survived", table));
}
