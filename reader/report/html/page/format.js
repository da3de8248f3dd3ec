// Formats figures and names for people. Figures are written as in share/util/units.c.

/** @typedef {import('./data.js').Cost} Cost */
/** @typedef {import('./data.js').Place} Place */

const COMFORTABLE_NAME_LENGTH = 48;
const COUNTS = new Intl.NumberFormat('en-US', {maximumFractionDigits: 0});

/** @type {Record<Cost, {title: string, meaning: string}>} */
const COST_WORDS = {
  leaked: {title: 'Leaked', meaning: 'Allocated and not freed by the end'},
  unreachable: {title: 'Unreachable', meaning: 'Leaked, and nothing points to it'},
  peak: {title: 'Peak', meaning: 'Held when the total was highest'},
  allocated: {title: 'Allocated', meaning: 'All bytes that were asked for'},
  allocations: {title: 'Allocations', meaning: 'Calls to the allocator'},
  temporary: {title: 'Temporary', meaning: 'Allocations freed by their thread’s very next event'},
};

/**
 * A snapshot's blocks are those in use, whether or not they have leaked.
 * @param {import('./data.js').Source} source
 * @param {Cost} cost
 */
export function costWords({snapshot}, cost) {
  if (!snapshot) return COST_WORDS[cost];
  return cost === 'leaked' ? {title: 'Used', meaning: 'In use when the snapshot was taken'} :
    {...COST_WORDS[cost], meaning: 'In use, and nothing points to it'};
}

/**
 * Names all the time that the page covers.
 * @param {import('./data.js').Source} source
 */
export function wholeText(source) {
  const {window: {from, to}, steps} = source;
  return from || to ? `the time from ${timeText(source, steps[0])} to ${timeText(source, steps[steps.length - 1])}` :
    'the whole recording';
}

/** @param {number} count */
export function countText(count) {
  return COUNTS.format(count);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${countText(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** @param {number} bytes */
export function bytesText(bytes) {
  const sign = bytes < 0 ? '−' : '';
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  let unit = 0;
  for (bytes = Math.abs(bytes); bytes >= 1023.5 && unit + 1 < units.length; unit++) bytes /= 1024;
  return `${sign}${bytes.toFixed(unit ? Number(bytes < 99.95) + Number(bytes < 9.995) : 0)} ${units[unit]}`;
}

/** @param {number} microseconds */
export function durationText(microseconds) {
  const seconds = Math.floor(microseconds / 1e6);
  if (microseconds < 1000) return `${Math.floor(microseconds)} µs`;
  if (seconds < 1) return `${Math.floor(microseconds / 1000)} ms`;
  if (seconds < 60) return `${seconds}.${Math.floor(microseconds / 1e5) % 10} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 3 * 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

/**
 * Writes local time as --from takes it.
 * @param {number} microseconds since 1970
 */
export function clockText(microseconds) {
  const date = new Date(microseconds / 1000);
  return (new Date(date.getTime() - date.getTimezoneOffset() * 60e3).toJSON() || '').slice(0, 19).replace('T', ' ');
}

/**
 * @param {import('./data.js').Source} source
 * @param {number} time since the start
 */
export function timeText({clock}, time) {
  return clock ? clockText(clock + time) : durationText(time);
}

/** @param {Cost} cost */
export function isCount(cost) {
  return cost === 'allocations' || cost === 'temporary';
}

/**
 * @param {Cost} cost
 * @param {number} amount
 */
export function amountText(cost, amount) {
  return isCount(cost) ? countText(amount) : bytesText(amount);
}

/**
 * @param {Cost} cost
 * @param {number} amount
 */
export function exactText(cost, amount) {
  return isCount(cost) ? countText(amount) : plural(amount, 'byte');
}

/**
 * @param {Cost} cost
 * @param {number} change
 */
export function changeText(cost, change) {
  return (change < 0 ? '−' : '+') + amountText(cost, Math.abs(change));
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function shareText(part, whole) {
  const percent = whole ? 100 * part / whole : 0;
  return percent > 0 && percent < 0.05 ? '<0.1%' : `${percent.toFixed(1)}%`;
}

/**
 * A bracket that opens the name, as Rust's do, or that spells an operator, is left alone.
 * @param {string} name
 * @param {string} opening
 * @param {string} closing
 */
function withBracketsEmptied(name, opening, closing) {
  let shorter = '';
  let depth = 0;
  for (let at = 0; at < name.length; at++) {
    const opens = name[at] === opening && (depth > 0 || !(at === 0 || /operator<?$/.test(shorter.slice(-9)) ||
      name[at + 1] === closing || name.startsWith('(anonymous', at)));
    if (opens && depth++ === 0) shorter += `${opening}…`;
    else if (!opens && (depth === 0 || (name[at] === closing && --depth === 0))) shorter += name[at];
  }
  return depth ? name : shorter;
}

/**
 * A long native name loses its template arguments, and then its parameters. A script's loses its folders.
 * @param {Place} place
 */
export function shortName(place) {
  const {bareName, kind} = place;
  let {name} = place;
  if (name !== bareName) return `${bareName} (${whereText(place)})`;
  for (const [opening, closing] of kind === 'native' ? ['<>', '()'] : []) {
    if (name.length > COMFORTABLE_NAME_LENGTH) name = withBracketsEmptied(name, opening, closing);
  }
  return name;
}

/**
 * Returns a place's file and line, or else its module unless the name already includes it.
 * @param {Place} place
 */
export function whereText({name, file, line, module}, withFolders = false) {
  const path = withFolders ? file || module : (file || module).replace(/^.*\//, '');
  return name.startsWith(`${path}+0x`) ? '' : path + (file && line ? `:${line}` : '');
}

/**
 * Matches as --focus does, in reader/analysis/patterns.c: anywhere in a function, file or module, with `*` for anything,
 * and `^` and `$` for the start and the end.
 * @param {string} pattern
 * @returns {(place: Place) => boolean}
 */
export function matcher(pattern) {
  const [atStart, atEnd] = [pattern.startsWith('^'), pattern.endsWith('$')];
  const pieces = pattern.slice(Number(atStart), atEnd ? -1 : undefined).split('*');
  const matches = (/** @type {string} */ text) => {
    let next = 0;
    return text !== '' && pieces.every((piece, i) => {
      const at = text.indexOf(piece, atEnd && i === pieces.length - 1 ? Math.max(next, text.length - piece.length) : next);
      next = at + piece.length;
      return atStart && i === 0 ? at === 0 : at >= 0;
    });
  };
  return ({name, file, module}) => matches(name) || matches(file) || matches(module);
}
