// Sums cells up for a range of time, by the rules of memreport's --from and --to.
import {childrenOf, remembered} from './data.js';

/** @typedef {import('./data.js').Cost} Cost */
/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./data.js').Tree} Tree */
/** @typedef {ReturnType<typeof noCosts>} Costs */
/** @typedef {{from: number, to: number}} Span indexes into a source's steps */
/** @typedef {{cost: Float64Array, base: Float64Array, size: Float64Array}} Weights */

/**
 * @typedef {object} Site
 * @property {number} node in the source's `up` tree
 * @property {number} location
 * @property {string} trend over the whole recording
 * @property {number} growth in bytes per second
 * @property {number} example
 * @property {number[]} holders
 */

/**
 * @typedef {object} Sums
 * @property {Source} source
 * @property {Span} span
 * @property {boolean} isWhole
 * @property {number} peakTime
 * @property {(tree: Tree) => Costs[]} ofHolders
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

/**
 * @param {Costs} sum
 * @param {Costs} costs
 */
export function addCosts(sum, costs) {
  sum.leaked += costs.leaked;
  sum.peak += costs.peak;
  sum.allocations += costs.allocations;
  sum.allocated += costs.allocated;
  sum.temporary += costs.temporary;
  sum.unreachable += costs.unreachable;
  sum.frees += costs.frees;
  sum.blocks += costs.blocks;
  sum.suppressed += costs.suppressed;
  sum.lifetimes += costs.lifetimes;
  sum.collections += costs.collections;
  sum.longest = Math.max(sum.longest, costs.longest);
  sum.smallestClass = Math.min(sum.smallestClass, costs.smallestClass);
  sum.largestClass = Math.max(sum.largestClass, costs.largestClass);
  return sum;
}

/** Where each holder's cells start, and where the last one's end. */
const firstCells = remembered((/** @type {Tree} */ {holders}) => {
  const first = [0];
  holders.cellCount.forEach((count, holder) => first.push(first[holder] + count));
  return first;
});

export const sitesOf = remembered((/** @type {Source} */ {up, sites}) => {
  const {parent, location} = up.nodes;
  /** @type {Site[]} */
  const siteOfNode = [];
  for (let node = 1; node < parent.length; node++) {
    const facts = sites[node - 1] || {trend: '', growth: 0, example: 0};
    siteOfNode[node] = parent[node] ? siteOfNode[parent[node]] : {node, location: location[node], holders: [], ...facts};
  }
  up.holders.node.forEach((node, holder) => siteOfNode[node].holders.push(holder));
  return childrenOf(up.nodes)[0].map((node) => siteOfNode[node]);
});

/** @param {Source} source */
export function wholeSpan(source) {
  return {from: 0, to: source.steps.length - 1};
}

/**
 * What some holders of `up` held at each of the source's steps, of the blocks that they allocated in the span.
 * @param {Source} source
 * @param {Iterable<number>} holders
 * @param {Span} span
 */
export function curveOf({up, steps}, holders, {from, to}, ofBase = false) {
  const {born, changed, leaked} = up.cells;
  const first = firstCells(up);
  const curve = new Float64Array(steps.length);
  for (const holder of holders) {
    if (Boolean(up.holders.isBase[holder]) !== ofBase) continue;
    for (let cell = first[holder]; cell < first[holder + 1]; cell++) {
      if (born[cell] >= from && changed[cell] < to) curve[changed[cell] + 1] += leaked[cell];
    }
  }
  for (let step = 1; step <= to; step++) curve[step] += curve[step - 1];
  return curve;
}

/** @param {Float64Array} curve */
export function highestStep(curve) {
  return curve.reduce((best, value, step) => value > curve[best] ? step : best, 0);
}

/**
 * @param {Tree} tree
 * @param {Span} span
 * @param {number[] | null} peakSteps the recording's and the base's; null takes each holder's own figure
 */
function sumHolders(tree, {from, to}, peakSteps) {
  const {cells, holders} = tree;
  const first = firstCells(tree);
  return holders.isBase.map((isBase, holder) => {
    const sum = noCosts();
    const peakStep = peakSteps ? peakSteps[isBase] : 0;
    sum.peak = peakSteps ? 0 : holders.peak[holder];
    for (let cell = first[holder]; cell < first[holder + 1]; cell++) {
      if (cells.born[cell] < from || cells.changed[cell] >= to) continue;
      if (cells.changed[cell] < peakStep) sum.peak += cells.leaked[cell];
      sum.leaked += cells.leaked[cell];
      sum.blocks += cells.blocks[cell];
      sum.frees += cells.frees[cell];
      sum.temporary += cells.temporary[cell];
      sum.unreachable += cells.unreachable[cell];
      sum.lifetimes += cells.lifetimes[cell];
      sum.collections += cells.collections[cell];
      sum.longest = Math.max(sum.longest, cells.longest[cell]);
      if (!cells.allocations[cell]) continue;
      sum.allocations += cells.allocations[cell];
      sum.allocated += cells.allocated[cell];
      sum.smallestClass = Math.min(sum.smallestClass, cells.smallestClass[cell]);
      sum.largestClass = Math.max(sum.largestClass, cells.largestClass[cell]);
    }
    const isSuppressed = sum.blocks < holders.fewestUnsuppressed[holder];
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
    [false, true].map((ofBase) => highestStep(curveOf(source, up.holders.node.keys(), span, ofBase)));
  const ofHolders = remembered((/** @type {Tree} */ tree) => sumHolders(tree, span, peakSteps));
  const sites = sitesOf(source).map((site) => {
    const [costs, base] = [noCosts(), noCosts()];
    for (const holder of site.holders) addCosts(up.holders.isBase[holder] ? base : costs, ofHolders(up)[holder]);
    return {site, costs, base};
  });
  return {
    source, span, isWhole, ofHolders, sites,
    peakTime: peakSteps ? steps[Math.max(peakSteps[0], span.from)] : source.peakTime,
    totals: sites.reduce((sum, {costs}) => addCosts(sum, costs), noCosts()),
    baseTotals: sites.reduce((sum, {base}) => addCosts(sum, base), noCosts()),
  };
}

/**
 * Each node's cost with all that lies beyond it. A size sums the larger of a stack's cost and its base's, so that what
 * has gone still shows.
 * @param {Sums} sums
 * @param {Tree} tree
 * @param {Cost} kind
 * @returns {Weights}
 */
export function weigh(sums, tree, kind) {
  const {parent} = tree.nodes;
  const [cost, base, size] = [0, 0, 0].map(() => new Float64Array(parent.length));
  sums.ofHolders(tree).forEach((costs, holder) => {
    (tree.holders.isBase[holder] ? base : cost)[tree.holders.node[holder]] += costs[kind];
  });
  for (let node = 0; node < parent.length; node++) size[node] = Math.max(cost[node], base[node]);
  for (const weights of [cost, base, size]) {
    for (let node = parent.length - 1; node > 0; node--) weights[parent[node]] += weights[node];
  }
  return {cost, base, size};
}
