// Where the flame graph's frames lie, and which of them a search finds.
import {OTHER, childrenOf, remembered} from './data.js';

/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./data.js').Tree} Tree */
/** @typedef {import('./sums.js').Weights} Weights */
/** @typedef {{node: number, depth: number, start: number, share: number}} Box `start` and `share` are of the width */

/** The `up` tree tells the lines of a function apart. The flame graph does not. */
export const upByFunction = remembered((/** @type {Source} */ {up, locations}) => {
  const nodes = {parent: [0], location: [OTHER]};
  const merged = [0];
  const known = new Map();
  for (let node = 1; node < up.nodes.parent.length; node++) {
    const [parent, location] = [merged[up.nodes.parent[node]], up.nodes.location[node]];
    const key = locations.name[location] * up.nodes.parent.length + parent;
    if (!known.has(key)) {
      known.set(key, nodes.parent.push(parent) - 1);
      nodes.location.push(location);
    }
    merged.push(known.get(key));
  }
  return {nodes, cells: up.cells, holders: {...up.holders, node: up.holders.node.map((node) => merged[node])}};
});

/**
 * The zoomed node and its ancestors take the whole width. Larger frames come first.
 * @param {Tree} tree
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
 * @param {Source} source
 * @param {Tree} tree
 * @param {Weights} weights
 * @param {(name: string) => boolean} matches
 * @returns {{isMatch: (node: number) => boolean, cost: number, isExact: boolean}} a stack counts once, however many
 *   of its frames match. It is not exact where frames that were merged might match too.
 */
export function searchTree({locations, texts}, {nodes}, weights, matches) {
  const hits = locations.name.map((name, location) => location !== OTHER && matches(texts[name]));
  const isCounted = new Uint8Array(nodes.parent.length);
  const found = {isMatch: (/** @type {number} */ node) => hits[nodes.location[node]], cost: 0, isExact: true};
  for (let node = 1; node < nodes.parent.length; node++) {
    isCounted[node] = isCounted[nodes.parent[node]];
    if (isCounted[node]) continue;
    if (found.isMatch(node)) {
      isCounted[node] = 1;
      found.cost += weights.cost[node];
    } else if (nodes.location[node] === OTHER && weights.cost[node]) {
      found.isExact = false;
    }
  }
  return found;
}
