// Builds elements. Text only ever becomes a text node or an attribute's value, never markup.

/** @typedef {Record<string, string | number | boolean | ((event: any) => void)>} Attributes */
/** @typedef {Node | string | false} Child */

/**
 * @param {Element} element
 * @param {Child[]} children `false` is left out
 */
export function fill(element, ...children) {
  element.replaceChildren(...(/** @type {(Node | string)[]} */ (children.filter((child) => child !== false))));
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes a function listens to the event of that name
 * @param {Child[]} children
 */
function configure(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return configure(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return configure(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {{clientX: number, clientY: number}} at
 * @param {Child[]} children
 */
export function showTip({clientX, clientY}, ...children) {
  const GAP = 14;
  const tip = part('tip');
  fill(tip, ...children);
  tip.hidden = false;
  const {clientWidth, clientHeight} = document.documentElement;
  const left = clientX + GAP + tip.offsetWidth < clientWidth ? clientX + GAP : clientX - GAP - tip.offsetWidth;
  const top = clientY + GAP + tip.offsetHeight < clientHeight ? clientY + GAP : clientY - GAP - tip.offsetHeight;
  tip.style.transform = `translate(${Math.max(left, 0)}px, ${Math.max(top, 0)}px)`;
}

export function hideTip() {
  part('tip').hidden = true;
}
