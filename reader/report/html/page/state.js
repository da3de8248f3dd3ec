// The view that the reader has chosen. It lives in the URL's fragment, so a link and the Back button restore it.

const DEFAULT_STATE = {
  source: '',
  cost: /** @type {import('./data.js').Cost} */ ('leaked'),
  from: 0, // seconds, as for --from and --to; 0 is open
  to: 0,
  byHolder: false, // of the flame graph
  reverse: false,
  inverted: false,
  zoom: 0,
  search: '',
  sort: '',
  ascending: false,
  filter: '',
  rows: 25, // of the table of sites
  site: 0,
  callers: '', // the nodes of the open site's callers that the reader has opened or closed, with dots between
  holderRows: 8,
  holder: 0,
  wholeNames: false,
  theme: '',
};

/** @typedef {typeof DEFAULT_STATE} State */

/** @type {State} */
export const state = {...DEFAULT_STATE};

let onStateChange = () => {};
let lastGesture = '';

function readFragment() {
  lastGesture = '';
  const fragment = new URLSearchParams(location.hash.slice(1));
  for (const [name, usual] of Object.entries(DEFAULT_STATE)) {
    const text = fragment.get(name);
    const number = Math.max(Number(text) || 0, 0);
    const value = typeof usual === 'string' ? text : typeof usual === 'number' ? number : number > 0;
    Object.assign(state, {[name]: text === null ? usual : value});
  }
  onStateChange();
}

/**
 * @param {Partial<State>} start what the command line chose
 * @param {() => void} listener
 */
export function watchState(start, listener) {
  Object.assign(DEFAULT_STATE, start);
  onStateChange = listener;
  window.addEventListener('popstate', readFragment);
  readFragment();
}

/**
 * Each change is one step for the Back button.
 * @param {Partial<State>} changes
 * @param {string} gesture changes in a row that name the same one, such as typing a word, are one step together
 */
export function change(changes, gesture = '') {
  const fragment = new URLSearchParams();
  for (const [name, value] of Object.entries(Object.assign(state, changes))) {
    if (value !== DEFAULT_STATE[/** @type {keyof State} */ (name)])
      fragment.set(name, String(typeof value === 'boolean' ? Number(value) : value));
  }
  try {
    if (String(fragment) !== location.hash.slice(1)) {
      history[gesture && gesture === lastGesture ? 'replaceState' : 'pushState'](null, '', `#${fragment}`);
      lastGesture = gesture;
    }
  } catch (refused) {
    // A sandboxed preview has no history, and browsers limit how fast it changes. The view works without.
  }
  onStateChange();
}
