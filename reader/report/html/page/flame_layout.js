// Where the flame graph's frames lie, and which of them a search finds.
import {OTHER, childrenOf, memoize, placeOf} from './data.js';
import {matcher} from './format.js';
import {stepPlace} from './holder_sums.js';
import {sitesOf, weigh} from './sums.js';

/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./data.js').Tree} Tree */
/** @typedef {import('./sums.js').Weights} Weights */
/** @typedef {{node: number, depth: number, start: number, share: number}} Box `start` and `share` are of the width */

/** Stands for an empty stack, in which --focus finds no frame. */
const NO_STACK = '[no stack]';

/** The trees tell a function's lines or files apart. The flame graph does not. */
export const byFunction = memoize((/** @type {Source} */ {locations}) => memoize((/** @type {Tree} */ tree) => {
  const nodes = {parent: [0], location: [OTHER]};
  const merged = [0];
  const known = new Map();
  for (let node = 1; node < tree.nodes.parent.length; node++) {
    const [parent, location] = [merged[tree.nodes.parent[node]], tree.nodes.location[node]];
    const key = locations.name[location] * tree.nodes.parent.length + parent;
    if (!known.has(key)) {
      known.set(key, nodes.parent.push(parent) - 1);
      nodes.location.push(location);
    }
    merged.push(known.get(key));
  }
  const stackSets = {...tree.stackSets, node: tree.stackSets.node.map((node) => merged[node])};
  return {nodes, merged, cells: tree.cells, stackSets};
}));

/**
 * The zoomed node and its ancestors take the whole width. Larger frames come first.
 * @param {{nodes: {parent: number[]}}} tree
 * @param {Weights} weights
 * @param {number} zoomed
 * @param {number} smallestShare narrower frames are left out; their parents still count them
 * @returns {Box[][]} by depth, from left to right
 */
export function layOut({nodes}, {size}, zoomed, smallestShare) {
  const children = childrenOf(nodes);
  const path = [zoomed];
  while (path[0]) path.unshift(nodes.parent[path[0]]);
  const rows = path.map((node, depth) => [{node, depth, start: 0, share: 1}]);
  const smallest = Math.max(size[zoomed] * smallestShare, Number.MIN_VALUE);
  for (let depth = rows.length; ; depth++) {
    const row = [];
    for (const parent of rows[depth - 1]) {
      let {start} = parent;
      for (const node of children[parent.node].filter((child) => size[child] >= smallest).sort((a, b) => size[b] - size[a])) {
        row.push({node, depth, start, share: size[node] / size[zoomed]});
        start += size[node] / size[zoomed];
      }
    }
    if (!row.length) return rows;
    rows.push(row);
  }
}

/**
 * A stack counts once, however many of its frames match. The sum is not exact where merged frames might match too.
 * @param {Pick<Tree, 'nodes'>} tree
 * @param {Weights} weights
 * @param {boolean[]} hits by location
 */
function matchedCost({nodes}, weights, hits) {
  const isCounted = new Uint8Array(nodes.parent.length);
  const found = {cost: 0, isExact: true};
  for (let node = 1; node < nodes.parent.length; node++) {
    isCounted[node] = isCounted[nodes.parent[node]];
    if (isCounted[node]) continue;
    if (hits[nodes.location[node]]) {
      isCounted[node] = 1;
      found.cost += weights.cost[node];
    } else if (nodes.location[node] === OTHER && weights.cost[node]) {
      found.isExact = false;
    }
  }
  return found;
}

/**
 * Finds the stacks that --focus would keep. Their cost is the same whichever tree is shown.
 * @param {import('./sums.js').Sums} sums
 * @param {Tree} shown
 * @param {import('./data.js').Cost} cost
 * @param {string} pattern
 * @returns {{marks: Set<number>, cost: number, isExact: boolean}} `marks` has nodes of `shown` by function
 */
export function search(sums, shown, cost, pattern) {
  const {source} = sums;
  const matches = matcher(pattern);
  const hits = source.locations.name.map((name, location) => location !== OTHER &&
    source.texts[name] !== NO_STACK && matches(placeOf(source, location)));
  const {merged} = byFunction(source)(shown);
  const marks = new Set(merged.filter((frame, node) => hits[shown.nodes.location[node]]));
  // `up` starts at the sites, so a site stands for the wrappers that it calls.
  for (const site of shown === source.up ? sitesOf(source) : []) {
    if (site.wrappers.some((location) => hits[location])) marks.add(merged[site.node]);
  }
  const found = matchedCost(source.down, weigh(sums, source.down, cost), hits);
  // `down` loses its inner frames first, and `up` its outer ones, so either may know more.
  if (!found.isExact) found.cost = Math.max(found.cost, matchedCost(source.up, weigh(sums, source.up, cost), hits).cost);
  return {marks, ...found};
}

/**
 * Finds the paths that --by=holder --focus would keep for their steps.
 * @param {import('./data.js').Holders} holders
 * @param {Weights} weights
 * @param {string} pattern
 * @returns {ReturnType<typeof search>}
 */
export function searchHolders(holders, weights, pattern) {
  const {parent, name} = holders.nodes;
  const matches = matcher(pattern);
  const hits = name.map((step, node) => step !== '' && matches(stepPlace(holders, node)));
  const location = name.map((step, node) => step ? node : OTHER);
  return {marks: new Set(location.filter((node) => hits[node])), ...matchedCost({nodes: {parent, location}}, weights, hits)};
}
