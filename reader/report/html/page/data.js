// Describes and unpacks the data that html.c and source.c put into the page. Times are in microseconds.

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
 * @property {Trace[]} traces of a folder, only that of its main process
 * @property {{name: string, started: number, duration: number, isBase: boolean}[]} folders
 * @property {{olderThan: number, threads: string[], focus: string[], ignore: string[]}} filters
 * @property {string[]} sources
 * @property {{source: string, cost: Cost, byHolder: boolean, reverse: boolean, inverted: boolean}} start the first view
 */

/**
 * A call tree. Node 0 is the root, and a parent comes before its children. A stack set is a group of stacks that end
 * at one node; it is suppressed while its leaked blocks number from `fewestSuppressed` to `mostSuppressed`. A cell holds
 * the costs, in the step `changedIn`, of the blocks that a stack set allocated in the step `allocatedIn`.
 * @typedef {object} Tree
 * @property {{parent: number[], location: number[]}} nodes
 * @property {Record<'node' | 'isBase' | 'fewestSuppressed' | 'mostSuppressed' | 'peak' | 'cellCount',
 *   number[]>} stackSets
 * @property {Record<'allocatedIn' | 'changedIn' | 'allocations' | 'allocated' | 'frees' | 'leaked' | 'blocks' | 'temporary' |
 *   'unreachable' | 'lifetimes' | 'longest' | 'collections' | 'smallestClass' | 'largestClass' | 'ended', number[]>} cells
 *   sorted by stack set; `ended` bytes stay leaked, but went with a merged process that had ended
 */

/**
 * What a snapshot knows of the allocator's free memory.
 * @typedef {object} Snapshot
 * @property {{blocks: number, bytes: number}} free
 * @property {{blocks: number, bytes: number}[]} freeByClass class n has the sizes under 2 ** n
 * @property {{kind: 'main' | 'threads' | 'mapped' | 'script', number: number, pid: number, size: number,
 *   used: number, free: number, resident?: number}[]} arenas
 * @property {number} otherBytes anonymous memory outside the heap
 */

/**
 * The paths that hold the blocks in use at the end, as a tree. A node without a name stands for merged ones. A cell has
 * the blocks at one node that one site, a node of `up`, allocated in one step.
 * @typedef {object} Holders
 * @property {{parent: number[], name: string[], type: string[]}} nodes
 * @property {Record<'node' | 'site' | 'allocatedIn' | 'isBase' | 'leaked' | 'blocks' | 'unreachable', number[]>} cells
 */

/**
 * What happened to a folder's processes.
 * @typedef {object} Service
 * @property {string} summary
 * @property {number} processes
 * @property {string} snapshot names the one that the holders come from, or is empty
 * @property {boolean} isApproximate whether that snapshot is
 * @property {{time: number, cause: string, details: string, isKill: boolean, location?: number}[]} restarts
 *   `location` is the site that grew fastest in the process
 * @property {{from: number, to: number, isUnwatched: boolean, isEmpty: boolean}[]} gaps the times in which none of
 *   a folder's processes was recorded; `isEmpty` unless something else may have been
 */

/**
 * @typedef {object} SiteFacts
 * @property {string} trend over the whole report
 * @property {number} growth in bytes per second
 * @property {number} grewTo if it is growing, the bytes that it held before any freeing at shutdown
 * @property {boolean} replacesOlder its curve rises, but only as blocks from before the recording are freed
 * @property {number} recordFor if the recording is too short to tell, how long one would be enough
 * @property {number} innerLine the location of the library's line that it allocates in, or else its own
 * @property {number[]} wrappers the locations between it and the allocator, which `up` lacks
 * @property {Partial<Record<Cost, number>>} heaviest its heaviest stacks over the whole report, as nodes of `examples`
 */

/**
 * One source of allocations, such as the heap or a pool.
 * @typedef {object} Source
 * @property {string} name
 * @property {string[]} caveats
 * @property {Cost[]} costs
 * @property {boolean} hasBase
 * @property {Snapshot} [snapshot]
 * @property {Holders} [holders]
 * @property {Service} [service]
 * @property {number} clock the time 0, since 1970; or 0 if times are better counted from the start
 * @property {{from: number, to: number}} window the --from and --to that the page was written with; 0 is open
 * @property {number} sampleInterval the mean bytes between samples; 0 where every block was recorded
 * @property {number} baseSampleInterval
 * @property {boolean} hasCollections whether lifetimes are also known in garbage collections
 * @property {boolean} canTellGrowth
 * @property {number} peakTime
 * @property {boolean} peakIsExact
 * @property {boolean} stepsAreChunks
 * @property {number[]} steps the times that a range can start and end at; step n lies between n and n + 1
 * @property {Record<'time' | 'live' | 'rss', number[]>} moments
 * @property {{time: number, name: string}[]} marks
 * @property {{times: number[], parts: {title: string, bytes: number[]}[], notes: string[]}} breakdown the last part is
 *   the RSS
 * @property {boolean} showsFragmentation
 * @property {{growth: number, headline: string, advice: string, location?: number}[]} findings growth that no site shows,
 *   the fastest first; `location` made the mappings
 * @property {Tree} down from the outermost callers
 * @property {Tree} up from the sites, which are the root's children, to their callers
 * @property {SiteFacts[]} sites those of `up`'s nodes from 1 on
 * @property {{parent: number[], location: number[]}} examples whole stacks of the sites, as a tree
 * @property {Record<'name' | 'bareName' | 'file' | 'line' | 'module' | 'kind' | 'isLoader', number[]>} locations
 * @property {string[]} texts for the locations' names, files and modules
 */

/**
 * A script's `name` ends in its file and line, which its `bareName` lacks.
 * @typedef {{name: string, bareName: string, file: string, line: number, module: string, kind: string}} Place
 */

/** The location that stands for entries too small to be kept apart. */
export const OTHER = 0;

/** The names of the locations' kinds, in the order of `enum frame_kind`. */
export const KINDS = ['native', 'script', 'group'];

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
  if (location === OTHER) return {name: '[other]', bareName: '[other]', file: '', line: 0, module: '', kind: 'other'};
  return {
    name: texts[locations.name[location]],
    bareName: texts[locations.bareName[location]],
    file: texts[locations.file[location]],
    line: locations.line[location],
    module: texts[locations.module[location]],
    kind: KINDS[locations.kind[location]],
  };
}

/**
 * @template T
 * @template {object} K
 * @param {(key: K) => T} compute
 * @returns {(key: K) => T} a function that caches the result for each key
 */
export function memoize(compute) {
  const results = new WeakMap();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key);
  };
}

/** Returns each node's children. */
export const childrenOf = memoize((/** @type {{parent: number[]}} */ {parent}) => {
  const children = parent.map(() => /** @type {number[]} */ ([]));
  for (let node = 1; node < parent.length; node++) children[parent[node]].push(node);
  return children;
});
