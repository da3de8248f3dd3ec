// Zoom and search for the flame graphs that reader/report/svg.c draws, with the same sizes.
'use strict';

const MARGIN = 10;
const GRAPH_WIDTH = 1180;
const LETTER_WIDTH = 7;
const ROUNDING = 1e-8;

/** @typedef {{element: Element, name: string, start: number, share: number, depth: number}} Frame */

/** @type {Frame[]} Each is followed by its descendants. */
const allFrames = Array.from(document.querySelectorAll('.frame'), (element) => ({
  element,
  name: element.getAttribute('data-name') || '',
  start: Number(element.getAttribute('data-start')),
  share: Number(element.getAttribute('data-share')),
  depth: Number(element.getAttribute('data-depth')),
}));

/**
 * @param {string} id
 * @returns {Element}
 */
function part(id) {
  return /** @type {Element} */ (document.getElementById(id));
}

/**
 * @param {Frame} frame
 * @param {number} start
 * @param {number} share
 */
function place(frame, start, share) {
  const [, box, label] = Array.from(frame.element.children);
  const room = Math.floor((share * GRAPH_WIDTH - 6) / LETTER_WIDTH);
  box.setAttribute('x', String(MARGIN + start * GRAPH_WIDTH));
  box.setAttribute('width', String(share * GRAPH_WIDTH));
  label.setAttribute('x', String(MARGIN + start * GRAPH_WIDTH + 3));
  const shortened = room < 4 ? '' : frame.name.slice(0, room - 2) + '..';
  label.textContent = frame.name.length <= room ? frame.name : shortened;
}

/**
 * @param {Frame} outer
 * @param {Frame} inner
 * @returns {boolean}
 */
function holds(outer, inner) {
  return outer.depth <= inner.depth && outer.start <= inner.start + ROUNDING &&
    outer.start + outer.share >= inner.start + inner.share - ROUNDING;
}

/** @param {Frame} target */
function zoom(target) {
  for (const frame of allFrames) {
    const isInside = holds(target, frame);
    const isAncestor = !isInside && holds(frame, target);
    frame.element.classList.toggle('hidden', !isInside && !isAncestor);
    frame.element.classList.toggle('ancestor', isAncestor);
    if (isInside) place(frame, (frame.start - target.start) / target.share, frame.share / target.share);
    if (isAncestor) place(frame, 0, 1);
  }
  part('reset').classList.toggle('hidden', target.depth === 0);
}

/**
 * What is no regular expression, such as "operator new[", is looked for as it stands.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
function matcher(text) {
  try {
    const pattern = new RegExp(text, 'i');
    return (name) => pattern.test(name) || name.includes(text);
  } catch (invalid) {
    return (name) => name.includes(text);
  }
}

function search() {
  const text = window.prompt('Search for a function, or a regular expression:') || '';
  const matches = matcher(text);
  let matchedShare = 0;
  /** @type {Frame | null} */
  let counted = null;
  for (const frame of allFrames) {
    const isMatch = text !== '' && frame.depth > 0 && matches(frame.name);
    frame.element.classList.toggle('match', isMatch);
    if (isMatch && !(counted && holds(counted, frame))) {
      counted = frame;
      matchedShare += frame.share;
    }
  }
  part('matched').textContent = text ? `Matched: ${(100 * matchedShare).toFixed(1)}%` : '';
}

for (const frame of allFrames) {
  frame.element.addEventListener('click', () => zoom(frame));
  frame.element.addEventListener('mouseover', () => {
    part('details').textContent = (frame.element.children[0].textContent || '').slice(0, 145);
  });
}
part('reset').addEventListener('click', () => zoom(allFrames[0]));
part('search').addEventListener('click', search);
window.addEventListener('keydown', (event) => {
  if (event.key === 'Escape') zoom(allFrames[0]);
  if (event.key === '/' || (event.ctrlKey && event.key === 'f')) {
    event.preventDefault();
    search();
  }
});
