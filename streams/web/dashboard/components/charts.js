// SVG charts. Coordinates are percentages, so a chart fits any width without scaling its text.

import { createElement, patchElement } from "../dom.js";

const MAX_MARKER_COUNT = 40;
const MARKER_RADIUS = 4;
const CURSOR_MARKER_RADIUS = 6;
const CURSOR_STEPS_BY_KEY = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

/** The index of the highlighted point by chart label. It is module state, so that it persists between renders. */
const cursorIndexByLabel = new Map();

/** Return ticks that cover [`minValue`, `maxValue`] in about `intervalCount` steps of 1, 2 or 5 times a power of 10. */
export function computeTicks(minValue, maxValue, intervalCount = 4) {
  const exactStep = (maxValue - minValue || 1) / intervalCount;
  const magnitude = 10 ** Math.floor(Math.log10(exactStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= exactStep * 0.999);
  const firstMultiple = Math.floor(minValue / step);
  const length = Math.max(2, Math.ceil(maxValue / step) - firstMultiple + 1);
  return Array.from({ length }, (_, index) => (firstMultiple + index) * step);
}

/** Return a function that maps the range of `ticks` linearly to [0, 100]. */
function createPercentScale(ticks) {
  const start = ticks[0];
  const end = ticks.at(-1);
  return (value) => (end === start ? 50 : (100 * (value - start)) / (end - start));
}

/**
 * Render a line chart with a cursor that follows the pointer and the arrow keys. `label` must be unique on the page.
 *
 * A point has `x`, `y` and a `caption`, and may have a color `variant` and `hasGapBefore`. `options` has:
 *   xTicks            The ticks of the x axis. The first and last are its range.
 *   formatX, formatY  The tick formatters.
 *   referenceLine     Optional: `{ y, label }`.
 *   suggestedMaxY     Optional: a value that the y axis includes.
 *   isStepped         Optional: whether to connect the points with steps.
 */
export function renderLineChart(label, points, options) {
  const { xTicks, referenceLine, suggestedMaxY = 0 } = options;
  const yValues = [0, suggestedMaxY, referenceLine?.y ?? 0, ...points.map((point) => point.y)];
  const yTicks = computeTicks(Math.min(...yValues), Math.max(...yValues));
  const scaleX = createPercentScale(xTicks);
  const scaleFromBottom = createPercentScale(yTicks);
  const scaleY = (value) => 100 - scaleFromBottom(value);
  const layout = { ...options, yTicks, scaleX, scaleY };
  const lastIndex = points.length - 1;

  function renderFigureContent() {
    const cursorPoint = points[cursorIndexByLabel.get(label)];
    const caption = createElement("figcaption", { "aria-live": "polite" }, cursorPoint?.caption);
    return [renderPlot(points, cursorPoint, layout), caption];
  }

  function moveCursor(figure, index) {
    if (cursorIndexByLabel.get(label) === index) return;
    cursorIndexByLabel.set(label, index);
    patchElement(figure, renderFigureContent());
  }

  function handlePointerMove({ currentTarget, clientX }) {
    const { left, width } = currentTarget.firstChild.getBoundingClientRect();
    const distances = points.map((point) => Math.abs(left + (width * scaleX(point.x)) / 100 - clientX));
    moveCursor(currentTarget, distances.lastIndexOf(Math.min(...distances)));
  }

  function handleKeyDown(event) {
    if (!(event.key in CURSOR_STEPS_BY_KEY) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const index = (cursorIndexByLabel.get(label) ?? lastIndex) + CURSOR_STEPS_BY_KEY[event.key];
    moveCursor(event.currentTarget, Math.max(0, Math.min(lastIndex, index)));
  }

  const showCursor = ({ currentTarget }) => moveCursor(currentTarget, cursorIndexByLabel.get(label) ?? lastIndex);
  const hideCursor = ({ currentTarget }) => moveCursor(currentTarget, undefined);
  const attributes = {
    tabindex: 0,
    "aria-label": `${label}. The arrow keys read its points.`,
    onpointermove: handlePointerMove,
    onkeydown: handleKeyDown,
    onfocus: showCursor,
    onblur: hideCursor,
    onpointerleave: hideCursor,
  };
  return createElement("figure.chart", attributes, renderFigureContent());
}

function renderPlot(points, cursorPoint, layout) {
  const { xTicks, yTicks, formatX, formatY, scaleX, scaleY, referenceLine } = layout;
  const formatLeft = (value) => `${scaleX(value)}%`;
  const formatTop = (value) => `${scaleY(value)}%`;
  const renderHorizontalLine = (selector, value) =>
    createElement(selector, { x2: "100%", y1: formatTop(value), y2: formatTop(value) });
  const renderMarker = (point, radius) =>
    createElement(`circle.${point.variant ?? "accent"}`, {
      cx: formatLeft(point.x),
      cy: formatTop(point.y),
      r: radius,
    });
  const renderYTick = (tick) => [
    renderHorizontalLine("line.grid", tick),
    createElement("text.y-tick", { x: -8, y: formatTop(tick) }, formatY(tick)),
  ];
  const renderXTick = (tick, index) => {
    const textAnchor = getTickAnchor(index, xTicks.length);
    return createElement("text", { x: formatLeft(tick), y: "100%", dy: 20, "text-anchor": textAnchor }, formatX(tick));
  };
  const markedPoints = points.length <= MAX_MARKER_COUNT && points[0]?.variant ? points : points.slice(-1);
  return createElement(
    "svg.plot",
    { "aria-hidden": "true" },
    yTicks.map(renderYTick),
    xTicks.map(renderXTick),
    createElement("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, renderPaths(points, layout)),
    referenceLine && [
      renderHorizontalLine("line.reference-line", referenceLine.y),
      createElement("text", { x: 4, y: formatTop(referenceLine.y), dy: -6 }, referenceLine.label),
    ],
    markedPoints.map((point) => renderMarker(point, MARKER_RADIUS)),
    cursorPoint && [
      createElement("line.reference-line", {
        x1: formatLeft(cursorPoint.x),
        x2: formatLeft(cursorPoint.x),
        y2: "100%",
      }),
      renderMarker(cursorPoint, CURSOR_MARKER_RADIUS),
    ],
  );
}

function getTickAnchor(index, tickCount) {
  if (index === 0) return "start";
  return index === tickCount - 1 ? "end" : "middle";
}

/** Render a line and a filled area for each run of `points` between gaps. */
function renderPaths(points, { scaleX, scaleY, isStepped }) {
  const polylines = [];
  for (const point of points) {
    if (point.hasGapBefore || !polylines.length) polylines.push([]);
    polylines.at(-1).push({ x: scaleX(point.x), y: scaleY(point.y) });
  }
  return polylines.map(([start, ...vertices]) => {
    const commands = vertices.map(({ x, y }) => (isStepped ? `H${x}V${y}` : `L${x},${y}`));
    const linePath = `M${start.x},${start.y}${commands.join("")}`;
    const areaPath = `${linePath}V${scaleY(0)}H${start.x}Z`;
    return [createElement("path.area", { d: areaPath }), createElement("path.line", { d: linePath })];
  });
}

/** Render `value`, its interval [`low`, `high`] and a line at `referenceValue` on an axis from 0 to `maxValue`. */
export function renderIntervalChart({ low, value, high, referenceValue, maxValue, variant }) {
  const formatLeft = (position) => `${(100 * position) / maxValue}%`;
  const referenceLeft = formatLeft(referenceValue);
  return createElement(
    "svg.interval",
    { "aria-hidden": "true" },
    createElement("line.grid", { x2: "100%", y1: "50%", y2: "50%" }),
    createElement("line.reference-line", { x1: referenceLeft, x2: referenceLeft, y2: "100%" }),
    createElement(`line.range.${variant}`, { x1: formatLeft(low), x2: formatLeft(high), y1: "50%", y2: "50%" }),
    createElement(`circle.${variant}`, { cx: formatLeft(value), cy: "50%", r: 4.5 }),
  );
}
