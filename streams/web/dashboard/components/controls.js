// Form controls. A control only updates URL parameters, and the route change then renders the page again.

import { createElement } from "../dom.js";
import { getCurrentRoute, updateParams } from "../router.js";

const INPUT_DEBOUNCE_MS = 250;
const MAX_OPTION_LABEL_LENGTH = 60;

/**
 * Render a labelled <select>. Each of `options` is a string or `{ value, label }`.
 *
 * `selectedValue` is appended if it is not among them. `getParamChanges(value)` returns the URL parameters to set.
 */
export function renderSelect(label, options, selectedValue, getParamChanges) {
  const labelledOptions = options.map((option) => (typeof option === "string" ? createOption(option) : option));
  if (!labelledOptions.some((option) => option.value === selectedValue)) {
    labelledOptions.push(createOption(selectedValue));
  }
  const renderOption = (option) =>
    createElement("option", { value: option.value, selected: option.value === selectedValue }, option.label);
  const select = createElement(
    "select",
    { "aria-label": label, onchange: ({ target }) => updateParams(getParamChanges(target.value)) },
    labelledOptions.map(renderOption),
  );
  return createElement("label", {}, createElement("span", {}, label), select);
}

function createOption(value) {
  return { value, label: truncateMiddle(value) };
}

function truncateMiddle(text) {
  const codePoints = [...text];
  if (codePoints.length <= MAX_OPTION_LABEL_LENGTH) return text;
  const halfLength = MAX_OPTION_LABEL_LENGTH / 2;
  return [...codePoints.slice(0, halfLength), "…", ...codePoints.slice(-halfLength)].join("");
}

/** Render a labelled, debounced <input> that applies `getParamChanges(value)` if the value is valid. */
export function renderInput(label, attributes, getParamChanges) {
  function handleInput({ target }) {
    const { pageName } = getCurrentRoute();
    clearTimeout(target.debounceTimer);
    target.debounceTimer = setTimeout(() => {
      target.debounceTimer = null;
      if (pageName === getCurrentRoute().pageName && target.reportValidity()) {
        updateParams(getParamChanges(target.value), { replaceHistory: true });
      }
    }, INPUT_DEBOUNCE_MS);
  }
  const input = createElement("input", { autocomplete: "off", oninput: handleInput, ...attributes });
  return createElement("label.field", {}, createElement("span", {}, label), input);
}
