// Adds up the holders' cells. They describe the blocks that were in use at the end, so a range only chooses among
// those by when they were allocated.
import {memoize} from './data.js';
import {html} from './dom.js';
import {shortName} from './format.js';
import {state} from './state.js';

/** @typedef {import('./data.js').Holders} Holders */
/** @typedef {import('./sums.js').Sums} Sums */
/** @typedef {Map<number, Map<number, number>>} Shares the bytes that each node has of each site, or the reverse */

/** The `site` of blocks that were not recorded. A negative one stands for sites that the page does not list. */
export const UNRECORDED = 0;

/**
 * @param {Shares} shares
 * @param {number} subject
 * @param {number} other
 * @param {number} bytes
 */
function addShare(shares, subject, other, bytes) {
  const ofSubject = shares.get(subject) || new Map();
  shares.set(subject, ofSubject.set(other, (ofSubject.get(other) || 0) + bytes));
}

/**
 * @param {Sums} sums
 * @param {'leaked' | 'unreachable'} kind
 */
function sumHolders({source, span}, kind) {
  const {nodes: {parent}, cells} = /** @type {Holders} */ (source.holders);
  const [own, ownBase, blocks] = [0, 0, 0].map(() => new Float64Array(parent.length));
  const [sitesOfNode, nodesOfSite] = /** @type {Shares[]} */ ([new Map(), new Map()]);
  cells.node.forEach((node, cell) => {
    const bytes = cells[kind][cell];
    if (cells.allocatedIn[cell] < span.from || cells.allocatedIn[cell] >= span.to || (!bytes && kind !== 'leaked')) return;
    (cells.isBase[cell] ? ownBase : own)[node] += bytes;
    if (cells.isBase[cell]) return;
    blocks[node] += cells.blocks[cell];
    addShare(sitesOfNode, node, cells.site[cell], bytes);
    addShare(nodesOfSite, cells.site[cell], node, bytes);
  });
  const weights = {cost: own.slice(), base: ownBase.slice(), size: own.map((bytes, node) => Math.max(bytes, ownBase[node]))};
  for (const sum of Object.values(weights)) {
    for (let node = parent.length - 1; node > 0; node--) sum[parent[node]] += sum[node];
  }
  return {kind, own, ownBase, blocks, weights, sitesOfNode, nodesOfSite};
}

const knownHolderSums = memoize((/** @type {Sums} */ sums) => new Map([['leaked', sumHolders(sums, 'leaked')]]));

/**
 * The source must have holders. They have no costs but bytes in use and lost bytes.
 * @param {Sums} sums
 */
export function holderSums(sums, cost = state.cost) {
  const known = knownHolderSums(sums);
  if (cost === 'unreachable' && !known.has(cost)) known.set(cost, sumHolders(sums, cost));
  return /** @type {ReturnType<typeof sumHolders>} */ (known.get(cost) || known.get('leaked'));
}

/**
 * @param {Shares} shares
 * @param {number} subject
 * @returns {[number, number][]} the others with their bytes, the largest first
 */
export function largestShares(shares, subject) {
  return [...shares.get(subject) || []].filter(([, bytes]) => bytes).sort((a, b) => b[1] - a[1]);
}

/**
 * @param {Holders} holders
 * @param {number} node
 * @returns {import('./data.js').Place}
 */
export function stepPlace({nodes}, node) {
  const name = nodes.name[node] || '[other]';
  return {name, bareName: name, file: '', line: 0, module: '', kind: nodes.name[node] ? 'group' : 'other'};
}

/**
 * A whole path, written as in the text report.
 * @param {Holders} holders
 * @param {number} end
 */
export function pathLabel(holders, end) {
  const steps = [];
  for (let node = end; node; node = holders.nodes.parent[node]) steps.unshift(stepPlace(holders, node));
  const spell = (/** @type {string[]} */ names) => names.map((name, i) =>
    (!i ? '' : name === '[*]' ? ' ' : ' . ') + (names.length > 1 && name.includes(' + ') ? `(${name})` : name)).join('');
  return html('span', {class: 'path', title: spell(steps.map(({name}) => name))},
    spell(steps.map((step) => state.wholeNames ? step.name : shortName({...step, kind: 'native'}))));
}
