// The dead letters page: the newest rejected records and their causes.

import { fetchJson } from "../../api_client.js";
import { renderCodeBlock } from "../../components/code_block.js";
import {
  renderBarList,
  renderCard,
  renderDisclosure,
  renderEmptyCard,
  renderHeading,
} from "../../components/display.js";
import { paginateRows } from "../../components/pagination.js";
import { createElement } from "../../dom.js";
import { formatCount, formatInteger } from "../../formatters.js";

const MAX_DEAD_LETTER_COUNT = 200;
const MAX_CAUSE_COUNT = 8;

export const deadLettersPage = {
  title: "Dead letters",
  pollIntervalMs: 10_000,
  fetchData: () => fetchJson("dead-letters", { limit: MAX_DEAD_LETTER_COUNT }),

  renderContent({ letters: deadLetters, causes, erased }, params) {
    const erasedNote = erased ? ` Not shown, because they name an erased person: ${formatInteger(erased)}.` : "";
    const heading = renderHeading("Dead letters", `Records that were refused. They change no score.${erasedNote}`);
    if (!deadLetters.length) {
      const hint = "A refused record appears here with its reason. To check a file before you send it:";
      const command = renderCodeBlock("command", "marketrank validate events.csv");
      return [heading, renderEmptyCard(erased ? "No other dead letters" : "No dead letters", hint, command)];
    }
    const { pageRows, pagination } = paginateRows(deadLetters, params);
    const list = createElement("ol.dead-letters", {}, pageRows.map(renderDeadLetter));
    return [
      heading,
      createElement("div.columns", {}, renderCausesCard(causes, deadLetters.length), renderRedriveCard()),
      renderCard("Letters", "Newest first", list, pagination),
    ];
  },
};

/** `countsByCause` is in descending order of count. */
function renderCausesCard(countsByCause, deadLetterCount) {
  const bars = Object.entries(countsByCause)
    .slice(0, MAX_CAUSE_COUNT)
    .map(([cause, count]) => ({
      label: createElement("bdi", {}, cause),
      value: count,
      valueText: formatInteger(count),
    }));
  return renderCard("Causes", `Among the newest ${formatCount(deadLetterCount, "letter")}`, renderBarList(bars));
}

function renderRedriveCard() {
  const instructions =
    "Fix the producer and send the records again, which is always safe. " +
    "With Kafka, if a setting or a source was at fault, correct it and see what would now be taken:";
  return renderCard(
    "What to do",
    null,
    createElement("p.muted", {}, instructions),
    renderCodeBlock("command", "marketrank dead-letters redrive --brokers $BROKERS --dry-run"),
  );
}

/** `source` is [topic, line] for a posted record and [topic, partition, offset] for a Kafka record. */
function renderDeadLetter({ source, reason, text, size }) {
  const [topic, lineOrPartition, offset] = source;
  const position = offset === undefined ? `line ${lineOrPartition}` : `partition ${lineOrPartition}, offset ${offset}`;
  const summary = [
    createElement("bdi", {}, reason),
    createElement("span.muted", {}, createElement("bdi", {}, topic), `, ${position} · ${formatCount(size, "byte")}`),
  ];
  const isTruncated = new TextEncoder().encode(text).length < size;
  const truncationNote = isTruncated && createElement("p.muted", {}, "This is only its start.");
  const disclosure = renderDisclosure(summary, renderCodeBlock("record", text), truncationNote);
  return createElement("li", { "data-key": `${source} ${text}` }, disclosure);
}
