// What reader/report/html*.c put into the page, and how it is unpacked. Times are in microseconds.

/**
 * @typedef {object} Trace
 * @property {string} command
 * @property {number} pid
 * @property {number} started since 1970
 * @property {number} duration
 * @property {boolean} attached
 * @property {boolean} isBase
 * @property {boolean} isSnapshot
 * @property {string} ending why recording ended; empty if it is incomplete
 */

/** @typedef {'leaked' | 'peak' | 'allocations' | 'allocated' | 'temporary' | 'unreachable'} Cost */

/**
 * @typedef {object} Facts
 * @property {string} version
 * @property {Trace[]} traces
 * @property {{hasWindow: boolean, olderThan: number, threads: string[], focus: string[], ignore: string[]}} filters
 * @property {string[]} sources
 * @property {{source: string, cost: Cost, reverse: boolean, inverted: boolean}} start the first view
 */

/**
 * A call tree. Node 0 is the root, and a parent comes before its children. A holder is a group of stacks that end at
 * one node. A cell is what the blocks that a holder allocated in the step `born` did in the step `changed`.
 * @typedef {object} Tree
 * @property {{parent: number[], location: number[]}} nodes
 * @property {Record<'node' | 'isBase' | 'fewestUnsuppressed' | 'peak' | 'cellCount', number[]>} holders
 * @property {Record<'born' | 'changed' | 'allocations' | 'allocated' | 'frees' | 'leaked' | 'blocks' | 'temporary' |
 *   'unreachable' | 'lifetimes' | 'longest' | 'collections' | 'smallestClass' | 'largestClass', number[]>} cells
 *   sorted by holder
 */

/**
 * One layer of memory.
 * @typedef {object} Source
 * @property {string} name
 * @property {string[]} caveats
 * @property {Cost[]} costs
 * @property {boolean} hasBase
 * @property {boolean} isSnapshot
 * @property {number} sampleInterval the mean bytes between samples; 0 where every block was recorded
 * @property {boolean} hasCollections so that lifetimes are also known in runs of a collector
 * @property {boolean} canTellGrowth
 * @property {number} peakTime
 * @property {boolean} peakIsExact
 * @property {boolean} stepsAreChunks
 * @property {number[]} steps the times that a range can start and end at; step n lies between n and n + 1
 * @property {Record<'time' | 'live' | 'rss', number[]>} moments
 * @property {{time: number, name: string}[]} marks
 * @property {{times: number[], holders: {title: string, bytes: number[]}[], notes: string[]}} account the last holder is
 *   the RSS
 * @property {boolean} showsFragmentation
 * @property {Tree} down from the outermost callers
 * @property {Tree} up from the sites, which are the root's children, to their callers
 * @property {{trend: string, growth: number, example: number}[]} sites those of `up`'s nodes from 1 on
 * @property {{parent: number[], location: number[]}} examples a whole stack for each site, as a tree
 * @property {Record<'name' | 'bareName' | 'file' | 'line' | 'module' | 'kind', number[]>} locations
 * @property {string[]} texts for the locations' names, files, modules and kinds
 */

/**
 * A script's `name` ends in its file and line, which its `bareName` lacks.
 * @typedef {{name: string, bareName: string, file: string, line: number, module: string, kind: string}} Place
 */

/** The location that stands for entries too small to be kept apart. */
export const OTHER = 0;

/**
 * @param {string} id of an element that holds deflated JSON in base64
 * @returns {Promise<any>}
 */
export function unpack(id) {
  const letters = atob(/** @type {Element} */ (document.getElementById(id)).textContent || '');
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  const inflater = new (/** @type {any} */ (window).DecompressionStream)('deflate');
  return new Response(/** @type {ReadableStream} */ (new Response(bytes).body).pipeThrough(inflater)).json();
}

/**
 * @param {Source} source
 * @param {number} location
 * @returns {Place}
 */
export function placeOf({locations, texts}, location) {
  return {
    name: texts[locations.name[location]],
    bareName: texts[locations.bareName[location]],
    file: texts[locations.file[location]],
    line: locations.line[location],
    module: texts[locations.module[location]],
    kind: texts[locations.kind[location]],
  };
}

/**
 * @template T
 * @template {object} K
 * @param {(key: K) => T} compute
 * @returns {(key: K) => T} the same, computed once for each key
 */
export function remembered(compute) {
  const results = new WeakMap();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key);
  };
}

/** Each node's children. */
export const childrenOf = remembered((/** @type {{parent: number[]}} */ {parent}) => {
  const children = parent.map(() => /** @type {number[]} */ ([]));
  for (let node = 1; node < parent.length; node++) children[parent[node]].push(node);
  return children;
});
