// Adds up the cells in a range of time. cells.c has applied the rules of --from and --to by choosing each cell's steps,
// so a cell counts if both of its steps are in the range.
import {OTHER, childrenOf, memoize} from './data.js';

/** @typedef {import('./data.js').Cost} Cost */
/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./data.js').Tree} Tree */
/** @typedef {ReturnType<typeof noCosts>} Costs */
/** @typedef {{from: number, to: number}} Span indexes into a source's steps */
/** @typedef {{cost: Float64Array, base: Float64Array, size: Float64Array}} Weights */

/** @typedef {import('./data.js').SiteFacts & {node: number, location: number, stackSets: number[]}} Site `node` is in `up` */

/**
 * @typedef {object} Sums
 * @property {Source} source
 * @property {Span} span
 * @property {boolean} isWhole
 * @property {Cost[]} unknown the costs that the span says nothing of
 * @property {number} peakTime
 * @property {(tree: Tree) => Costs[]} ofStackSets
 * @property {{site: Site, costs: Costs, base: Costs}[]} sites
 * @property {Costs} totals
 * @property {Costs} baseTotals
 */

export function noCosts() {
  return {
    leaked: 0, peak: 0, allocations: 0, allocated: 0, temporary: 0, unreachable: 0, frees: 0, blocks: 0,
    suppressed: 0, lifetimes: 0, longest: 0, collections: 0, smallestClass: 64, largestClass: 0,
  };
}

/** @type {(keyof Costs)[]} */
const ADDED_COSTS = ['leaked', 'peak', 'allocations', 'allocated', 'temporary', 'unreachable', 'frees', 'blocks',
  'suppressed', 'lifetimes', 'collections'];

/**
 * @param {Costs} sum
 * @param {Costs} costs
 */
export function addCosts(sum, costs) {
  for (const key of ADDED_COSTS) sum[key] += costs[key];
  sum.longest = Math.max(sum.longest, costs.longest);
  sum.smallestClass = Math.min(sum.smallestClass, costs.smallestClass);
  sum.largestClass = Math.max(sum.largestClass, costs.largestClass);
  return sum;
}

/** Returns the index of each stack set's first cell, followed by the number of cells. */
const firstCells = memoize((/** @type {Tree} */ {stackSets}) => {
  const first = [0];
  stackSets.cellCount.forEach((count, stackSet) => first.push(first[stackSet] + count));
  return first;
});

export const sitesOf = memoize((/** @type {Source} */ {up, sites}) => {
  const {parent, location} = up.nodes;
  /** @type {Site[]} */
  const siteOfNode = [];
  for (let node = 1; node < parent.length; node++) {
    const facts = sites[node - 1] ||
      {trend: '', growth: 0, grewTo: 0, replacesOlder: false, recordFor: 0, innerLine: OTHER, wrappers: [], heaviest: {}};
    siteOfNode[node] = parent[node] ? siteOfNode[parent[node]] : {node, location: location[node], stackSets: [], ...facts};
  }
  up.stackSets.node.forEach((node, stackSet) => siteOfNode[node].stackSets.push(stackSet));
  // A site that only the base has follows no trend in this recording.
  return childrenOf(up.nodes)[0].map((node) => siteOfNode[node]).map((site) =>
    site.trend && site.stackSets.every((stackSet) => up.stackSets.isBase[stackSet]) ? {...site, trend: 'only in base'} : site);
});

/** @param {Source} source */
export function wholeSpan(source) {
  return {from: 0, to: source.steps.length - 1};
}

/**
 * Returns the live bytes of some of `up`'s stack sets at each step, counting only blocks allocated in the span.
 * @param {Source} source
 * @param {Iterable<number>} stackSets
 * @param {Span} span
 */
export function curveOf({up, steps}, stackSets, {from, to}, ofBase = false) {
  const {allocatedIn, changedIn, leaked, ended} = up.cells;
  const first = firstCells(up);
  const curve = new Float64Array(steps.length);
  for (const stackSet of stackSets) {
    if (Boolean(up.stackSets.isBase[stackSet]) !== ofBase) continue;
    for (let cell = first[stackSet]; cell < first[stackSet + 1]; cell++) {
      if (allocatedIn[cell] >= from && changedIn[cell] < to) curve[changedIn[cell] + 1] += leaked[cell] - ended[cell];
    }
  }
  for (let step = 1; step <= to; step++) curve[step] += curve[step - 1];
  return curve;
}

/** @param {Float64Array} curve */
function highestStep(curve) {
  return curve.reduce((best, value, step) => value > curve[best] ? step : best, 0);
}

/**
 * Returns the range that ends when a site held most.
 * @param {Source} source
 * @param {Site} site
 */
export function rangeToHighest(source, site) {
  const step = highestStep(curveOf(source, site.stackSets, wholeSpan(source)));
  return step ? {from: 0, to: source.steps[step] / 1e6} : null;
}

/**
 * @param {Tree} tree
 * @param {Span} span
 * @param {number[] | null} peakSteps the recording's and the base's; null takes each stack set's exact peak
 */
function sumStackSets(tree, {from, to}, peakSteps) {
  const {cells, stackSets} = tree;
  const first = firstCells(tree);
  return stackSets.isBase.map((isBase, stackSet) => {
    const sum = noCosts();
    const peakStep = peakSteps ? peakSteps[isBase] : 0;
    sum.peak = peakSteps ? 0 : stackSets.peak[stackSet];
    for (let cell = first[stackSet]; cell < first[stackSet + 1]; cell++) {
      if (cells.allocatedIn[cell] < from || cells.changedIn[cell] >= to) continue;
      if (cells.changedIn[cell] < peakStep) sum.peak += cells.leaked[cell] - cells.ended[cell];
      sum.leaked += cells.leaked[cell];
      sum.blocks += cells.blocks[cell];
      sum.frees += cells.frees[cell];
      sum.temporary += cells.temporary[cell];
      sum.unreachable += cells.unreachable[cell];
      sum.lifetimes += cells.lifetimes[cell];
      sum.collections += cells.collections[cell];
      sum.longest = Math.max(sum.longest, cells.longest[cell]);
      sum.allocations += cells.allocations[cell];
      sum.allocated += cells.allocated[cell];
      sum.smallestClass = Math.min(sum.smallestClass, cells.smallestClass[cell]);
      sum.largestClass = Math.max(sum.largestClass, cells.largestClass[cell]);
    }
    const isSuppressed = sum.blocks >= stackSets.fewestSuppressed[stackSet] && sum.blocks <= stackSets.mostSuppressed[stackSet];
    return isSuppressed ? {...sum, leaked: 0, blocks: 0, unreachable: 0, suppressed: sum.leaked} : sum;
  });
}

/**
 * @param {Source} source
 * @param {Span} span
 * @returns {Sums}
 */
export function sumUp(source, span) {
  const {up, steps} = source;
  const isWhole = span.from === 0 && span.to === steps.length - 1;
  const peakSteps = isWhole ? null :
    [false, true].map((ofBase) => highestStep(curveOf(source, up.stackSets.node.keys(), span, ofBase)));
  const ofStackSets = memoize((/** @type {Tree} */ tree) => sumStackSets(tree, span, peakSteps));
  const sites = sitesOf(source).map((site) => {
    const [costs, base] = [noCosts(), noCosts()];
    for (const stackSet of site.stackSets) addCosts(up.stackSets.isBase[stackSet] ? base : costs, ofStackSets(up)[stackSet]);
    return {site, costs, base};
  });
  return {
    source, span, isWhole, ofStackSets, sites,
    unknown: span.to < steps.length - 1 ? ['unreachable'] : [], // lost blocks are found when recording ends
    peakTime: peakSteps ? steps[Math.max(peakSteps[0], span.from)] : source.peakTime,
    totals: sites.reduce((sum, {costs}) => addCosts(sum, costs), noCosts()),
    baseTotals: sites.reduce((sum, {base}) => addCosts(sum, base), noCosts()),
  };
}

const knownWeights = memoize(() => memoize(() => /** @type {Partial<Record<Cost, Weights>>} */ ({})));

/**
 * Returns each node's cost including its descendants. A size sums the larger of each stack's cost and its base's, so
 * that a stack that has shrunk stays visible.
 * @param {Sums} sums
 * @param {Tree} tree
 * @param {Cost} kind
 * @returns {Weights}
 */
export function weigh(sums, tree, kind) {
  const known = knownWeights(sums)(tree);
  return known[kind] = known[kind] || sumSubtrees(sums, tree, kind);
}

/**
 * @param {Sums} sums
 * @param {Tree} tree
 * @param {Cost} kind
 */
function sumSubtrees(sums, tree, kind) {
  const {parent} = tree.nodes;
  const [cost, base, size] = [0, 0, 0].map(() => new Float64Array(parent.length));
  sums.ofStackSets(tree).forEach((costs, stackSet) => {
    (tree.stackSets.isBase[stackSet] ? base : cost)[tree.stackSets.node[stackSet]] += costs[kind];
  });
  for (let node = 0; node < parent.length; node++) size[node] = Math.max(cost[node], base[node]);
  for (const weights of [cost, base, size]) {
    for (let node = parent.length - 1; node > 0; node--) weights[parent[node]] += weights[node];
  }
  return {cost, base, size};
}
