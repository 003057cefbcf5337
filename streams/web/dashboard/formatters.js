// Number, time and text formatting. The number and date formatters return NULL_PLACEHOLDER for null and undefined.

export const NULL_PLACEHOLDER = "–";
const SHORT_TIME_RANGE_MS = 2 * 86_400_000;

function createNumberFormatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NULL_PLACEHOLDER : format(value).replace("-", "−"));
}

function createTimeFormatter(options) {
  const { format } = new Intl.DateTimeFormat("en-GB", options);
  return (value) => (value == null ? NULL_PLACEHOLDER : format(new Date(value)));
}

export function createFixedPointFormatter(fractionDigits, options) {
  return createNumberFormatter({
    minimumFractionDigits: fractionDigits,
    maximumFractionDigits: fractionDigits,
    signDisplay: "negative",
    ...options,
  });
}

export const formatInteger = createFixedPointFormatter(0);
export const formatTwoDecimals = createFixedPointFormatter(2);
export const formatThreeDecimals = createFixedPointFormatter(3);
/** Four significant digits: 0.01230. */
export const formatSignificant = createNumberFormatter({ minimumSignificantDigits: 4, maximumSignificantDigits: 4 });
/** At most three significant digits and a suffix: 12.3K. */
export const formatCompact = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 });
/** A whole percentage: 2%. */
export const formatPercent = createFixedPointFormatter(0, { style: "percent" });
/** A percentage with three significant digits: 1.50%. */
export const formatRate = createNumberFormatter({
  style: "percent",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
/** Like `formatRate`, without trailing zeros: 1.5%. */
export const formatShortRate = createNumberFormatter({ style: "percent", maximumSignificantDigits: 3 });

// Event times are shown in UTC, as in every output. Wall-clock times use the browser's time zone.
export const formatDate = createTimeFormatter({ dateStyle: "medium", timeZone: "UTC" });
export const formatDateTime = createTimeFormatter({ dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });
export const formatLocalTime = createTimeFormatter({ timeStyle: "medium" });

/** Return the tick formatter for a time axis: with the time of day only if the axis spans less than two days. */
export function selectTimeFormatter(startMs, endMs) {
  return endMs - startMs < SHORT_TIME_RANGE_MS ? formatDateTime : formatDate;
}

export function formatDuration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(2))} s`;
  if (seconds < 120) return `${formatInteger(seconds)} s`;
  if (seconds < 7200) return `${formatInteger(seconds / 60)} min`;
  return `${formatInteger(seconds / 3600)} h`;
}

/** Format `count` followed by `noun`, which gets an "s" unless `count` is 1. */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Capitalize `text` and append a period. */
export function formatSentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
