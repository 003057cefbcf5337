// DOM construction and in-place patching. Strings always become text nodes and are never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAG_NAMES = new Set(["svg", "g", "path", "line", "circle", "text"]);

/**
 * Create an element from a `selector` of the form "tag.class1.class2".
 *
 * In `attributes`, `style` is an object, names that start with "on" are event handlers, and null, undefined and false
 * values are omitted. `children` are nodes, strings, numbers or nested arrays of them.
 */
export function createElement(selector, attributes, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = SVG_TAG_NAMES.has(tagName)
    ? document.createElementNS(SVG_NAMESPACE, tagName)
    : document.createElement(tagName);
  if (classNames.length) element.classList.add(...classNames);
  element.eventHandlers = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (isOmitted(value)) continue;
    if (name.startsWith("on")) {
      element.eventHandlers[name] = value;
    } else if (name === "style") {
      Object.assign(element.style, value);
    } else {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...convertToNodes(children));
  return Object.assign(element, element.eventHandlers);
}

/** Update the children of `parent` to match `children`, preserving focus, selections, input and open <details>. */
export function patchElement(parent, ...children) {
  const focusedElement = document.activeElement;
  patchChildren(parent, convertToNodes(children));
  if (focusedElement !== document.activeElement) {
    const focusTarget = focusedElement.isConnected ? focusedElement : parent.closest("[tabindex]");
    focusTarget?.focus({ preventScroll: true });
  }
}

function isOmitted(value) {
  return value == null || value === false;
}

/** An omitted child becomes an empty text node, so that its siblings keep their indexes between renders. */
function convertToNodes(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Node) return child;
    return new Text(isOmitted(child) ? "" : child);
  });
}

function getNodeKey(node) {
  return node?.dataset?.key;
}

/** Match each of `newNodes` to an existing child by `data-key`, or by index if it has no key. */
function patchChildren(parent, newNodes) {
  const oldNodesByKey = new Map([...parent.children].map((child) => [getNodeKey(child), child]));
  for (const [index, newNode] of newNodes.entries()) {
    const nodeAtIndex = parent.childNodes[index];
    const key = getNodeKey(newNode);
    const oldNode = key === getNodeKey(nodeAtIndex) ? nodeAtIndex : key && oldNodesByKey.get(key);
    oldNodesByKey.delete(key);
    if (oldNode?.nodeName === newNode.nodeName) {
      if (oldNode !== nodeAtIndex) parent.insertBefore(oldNode, nodeAtIndex ?? null);
      patchNode(oldNode, newNode);
    } else if (nodeAtIndex && !getNodeKey(nodeAtIndex)) {
      nodeAtIndex.replaceWith(newNode);
    } else {
      parent.insertBefore(newNode, nodeAtIndex ?? null);
    }
  }
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

function patchNode(oldNode, newNode) {
  if (oldNode instanceof Text) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    return;
  }
  // Read both first: patching overwrites `defaultValue`, and may move the options out of a new <select>.
  const newValue = newNode.value;
  const hasDefaultValueChanged = oldNode.defaultValue !== newNode.defaultValue;
  patchAttributes(oldNode, newNode);
  patchEventHandlers(oldNode, newNode);
  patchChildren(oldNode, [...newNode.childNodes]);
  // An input with a pending `debounceTimer` holds keystrokes that are not in the URL yet.
  const needsValueUpdate = oldNode instanceof HTMLSelectElement || (hasDefaultValueChanged && !oldNode.debounceTimer);
  if (needsValueUpdate && oldNode.value !== newValue) oldNode.value = newValue;
}

function patchAttributes(oldElement, newElement) {
  for (const name of oldElement.getAttributeNames()) {
    if (name !== "open" && !newElement.hasAttribute(name)) oldElement.removeAttribute(name);
  }
  for (const { name, value } of newElement.attributes) {
    if (oldElement.getAttribute(name) === value) continue;
    if (name === "style") {
      oldElement.style.cssText = value; // The Content-Security-Policy blocks setAttribute("style", ...).
    } else {
      oldElement.setAttribute(name, value);
    }
  }
}

function patchEventHandlers(oldElement, newElement) {
  for (const name of Object.keys({ ...oldElement.eventHandlers, ...newElement.eventHandlers })) {
    oldElement[name] = newElement.eventHandlers[name] ?? null;
  }
  oldElement.eventHandlers = newElement.eventHandlers;
}
