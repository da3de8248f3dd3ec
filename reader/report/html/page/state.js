// The view that the reader has chosen. It lives in the URL's fragment, so a link and the Back button restore it.

const DEFAULT_STATE = {
  source: '',
  cost: /** @type {import('./data.js').Cost} */ ('leaked'),
  from: 0, // seconds, as for --from and --to; 0 is open
  to: 0,
  reverse: false,
  inverted: false,
  zoom: 0,
  search: '',
  sort: '',
  ascending: false,
  filter: '',
  site: 0,
  wholeNames: false,
  theme: '',
};

/** @typedef {typeof DEFAULT_STATE} State */

/** @type {State} */
export const state = {...DEFAULT_STATE};

let onStateChange = () => {};

function readFragment() {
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
 * @param {Partial<State>} changes
 * @param {'step' | 'amend'} kind whether Back should return to the view before
 */
export function change(changes, kind = 'step') {
  const fragment = new URLSearchParams();
  for (const [name, value] of Object.entries(Object.assign(state, changes))) {
    if (value !== DEFAULT_STATE[/** @type {keyof State} */ (name)])
      fragment.set(name, String(typeof value === 'boolean' ? Number(value) : value));
  }
  try {
    if (String(fragment) !== location.hash.slice(1))
      history[kind === 'step' ? 'pushState' : 'replaceState'](null, '', `#${fragment}`);
  } catch (refused) {
    // A sandboxed preview has no history, and browsers limit how fast it changes. The view works without.
  }
  onStateChange();
}
