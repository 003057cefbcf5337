// Preformatted text with a button that copies it to the clipboard.

import { createElement } from "../dom.js";

const TOAST_DURATION_MS = 3000;

let toastTimer;

/** `contentName` is the noun for `text` in the button's label and the confirmation, such as "SQL". */
export function renderCodeBlock(contentName, text) {
  async function copyText({ currentTarget }) {
    try {
      await navigator.clipboard.writeText(text);
      showToast(`Copied the ${contentName}`);
    } catch {
      // The Clipboard API needs a secure context: HTTPS or a loopback address.
      getSelection().selectAllChildren(currentTarget.previousSibling);
      showToast(`Selected the ${contentName}: press Ctrl+C or ⌘C`);
    }
  }
  const buttonAttributes = { type: "button", "aria-label": `Copy the ${contentName}`, onclick: copyText };
  const button = createElement("button", buttonAttributes, "Copy");
  return createElement("div.code-block", {}, createElement("pre", {}, text), button);
}

function showToast(text) {
  const toastElement = document.getElementById("toast");
  toastElement.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toastElement.replaceChildren(), TOAST_DURATION_MS);
}
