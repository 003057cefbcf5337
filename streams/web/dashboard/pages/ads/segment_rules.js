// Renders a segment's rule as an English sentence and as SQL.

import { renderCodeBlock } from "../../components/code_block.js";
import { createElement } from "../../dom.js";

const MAX_LISTED_VALUE_COUNT = 8;
const VERBS_BY_OPERATOR = {
  "=": "is",
  in: "is",
  "!=": "is not",
  "not in": "is none of",
  has: "list has",
  lacks: "list lacks",
};

/** `rule` is a list of conditions. `reputationFeature` names the user's own score, for which missing means 0. */
export function renderRuleSentence(rule, reputationFeature) {
  if (!rule.length) return "All users";
  const renderCondition = (condition) => {
    const { feature, op, missing } = condition;
    const includesMissing = missing && op !== "is missing" && feature !== reputationFeature;
    return [createElement("bdi", {}, feature), " ", renderPredicate(condition), includesMissing && " (or missing)"];
  };
  return ["Users whose ", joinWithConjunction(rule.map(renderCondition), "and")];
}

/** Render the clauses that follow `FROM table`: the JOIN, if there is one, and the WHERE. */
export function renderRuleSql({ sql, join }) {
  const whereClause = `WHERE ${sql}`;
  const joinNote = "The join reads reputations from a table user_scores that holds the user-scores output.";
  return [
    renderCodeBlock("SQL", join ? `${join}\n${whereClause}` : whereClause),
    join && createElement("p.muted", {}, joinNote),
  ];
}

function renderPredicate({ op, values, above, at_most }) {
  if (op === "range") {
    const bounds = [];
    if (above != null) bounds.push(["above ", renderValue(above)]);
    if (at_most != null) bounds.push(["at most ", renderValue(at_most)]);
    return ["is ", joinWithConjunction(bounds, "but")];
  }
  if (!(op in VERBS_BY_OPERATOR)) return op;
  // A single excess value is listed, because "1 others" would be no shorter.
  const omittedCount = values.length - MAX_LISTED_VALUE_COUNT;
  const listedValues =
    omittedCount > 1
      ? [...values.slice(0, MAX_LISTED_VALUE_COUNT).map(renderValue), `${omittedCount} others`]
      : values.map(renderValue);
  return [`${VERBS_BY_OPERATOR[op]} `, joinWithConjunction(listedValues, "or")];
}

function renderValue(value) {
  return createElement("bdi.value", {}, value);
}

/** Separate `items` with commas, and the last two with `conjunction`: "a, b or c". */
function joinWithConjunction(items, conjunction) {
  return items.map((item, index) => {
    if (index === 0) return ["", item];
    return [index === items.length - 1 ? ` ${conjunction} ` : ", ", item];
  });
}
