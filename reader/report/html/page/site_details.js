// What a row of the table opens to: the site's figures, its whole stack, its callers and its callees.
import {OTHER, childrenOf, placeOf} from './data.js';
import {html, part} from './dom.js';
import {bytesText, countText, durationText, plural, shareText, whereText} from './format.js';
import {amountLabel, changeLabel, errorLabel, placeLabel} from './pieces.js';
import {change, state} from './state.js';
import {weigh} from './sums.js';

/** @typedef {import('./data.js').Cost} Cost */
/** @typedef {import('./sums.js').Sums} Sums */
/** @typedef {import('./sums.js').Weights} Weights */
/** @typedef {Sums['sites'][number]} SiteSums */

/**
 * @param {import('./sums.js').Costs} costs
 * @param {boolean} hasCollections
 */
function sizesAndLifetimes(costs, hasCollections) {
  const {allocations, allocated, frees, lifetimes, longest, collections, smallestClass, largestClass} = costs;
  if (!allocations) return 'No allocations.';
  const spread = smallestClass === largestClass ? '' :
    ` (${bytesText(Math.floor(2 ** smallestClass / 2))} to under ${bytesText(2 ** largestClass)})`;
  return `${plural(allocations, 'allocation')} of ${bytesText(Math.floor(allocated / allocations))}` +
    `${allocations > 1 ? ' on average' : ''}${spread}. ` + (frees ?
    `${countText(frees)} freed, after ${durationText(lifetimes / frees)} on average and ${durationText(longest)} at most.` :
    'None freed.') +
    (frees && hasCollections ? ` They lived through ${(collections / frees).toFixed(1)} collections on average.` : '');
}

/**
 * @param {number[]} nodes
 * @param {Weights} weights
 */
function heaviestFirst(nodes, {size}) {
  return nodes.filter((node) => size[node] > 0).sort((a, b) => size[b] - size[a]);
}

/**
 * The locations of the heaviest path to the site, from the site out. Where that path was merged into others, those
 * of the site's example.
 * @param {import('./data.js').Source} source
 * @param {import('./sums.js').Site} site
 * @param {Weights} weights of `up`
 */
function heaviestStack({up, examples}, site, weights) {
  const path = [];
  for (let node = site.node; node; node = heaviestFirst(childrenOf(up.nodes)[node], weights)[0])
    path.push(up.nodes.location[node]);
  const example = /** @type {number[]} */ ([]);
  for (let node = site.example; node; node = examples.parent[node]) example.push(examples.location[node]);
  const wrappers = example.slice(0, Math.max(example.indexOf(site.location), 0));
  const isExample = example.length === wrappers.length + path.length &&
    path.every((location, i) => location === example[wrappers.length + i]);
  return isExample || path.includes(OTHER) ? example : path;
}

/**
 * @param {Sums} sums
 * @param {import('./sums.js').Site} site
 * @param {Weights} weights
 */
function stackList({source}, site, weights) {
  const locations = heaviestStack(source, site, weights);
  const own = locations.indexOf(site.location);
  const list = html('ol', {class: 'stack'});
  for (let at = 0, repeats = 1; at < locations.length; at += repeats) {
    for (repeats = 1; locations[at + repeats] === locations[at];) repeats++;
    list.append(html('li', {class: at < own ? 'wrapper' : at === own ? 'own' : ''}, placeLabel(source, locations[at]),
      repeats > 1 && html('span', {class: 'where'}, `×${repeats}`)));
  }
  return list;
}

/**
 * @param {Sums} sums
 * @param {Cost} cost
 * @param {number} location
 * @param {{cost: number, base: number, size: number}} weight
 * @param {number} whole
 */
function weighedLine({source}, cost, location, weight, whole) {
  return [placeLabel(source, location),
    source.hasBase ? changeLabel(cost, weight.cost - weight.base) : amountLabel(cost, weight.cost),
    html('span', {class: 'share', style: `--share: ${100 * weight.size / whole}%`}, shareText(weight.size, whole))];
}

/**
 * A node's callers. Each opens to its own, and the first few along the main path start open.
 * @param {Sums} sums
 * @param {Cost} cost
 * @param {Weights} weights of `up`
 * @param {number} callee
 * @param {number} whole
 * @returns {HTMLElement[]}
 */
function callerLines(sums, cost, weights, callee, whole, levelsToOpen = 4) {
  const {nodes} = sums.source.up;
  return heaviestFirst(childrenOf(nodes)[callee], weights).map((node) => {
    const weight = {cost: weights.cost[node], base: weights.base[node], size: weights.size[node]};
    const line = weighedLine(sums, cost, nodes.location[node], weight, whole);
    if (!heaviestFirst(childrenOf(nodes)[node], weights).length) return html('div', {class: 'line'}, ...line);
    const details = html('details', {}, html('summary', {class: 'line'}, ...line));
    const addCallers = () => details.append(...callerLines(sums, cost, weights, node, whole, levelsToOpen - 1));
    if (details.toggleAttribute('open', levelsToOpen > 0 && weight.size > whole / 2)) addCallers();
    else details.addEventListener('toggle', addCallers, {once: true});
    return details;
  });
}

/**
 * What the site's function calls, wherever it stands in a stack. A stack counts at the function's innermost frame.
 * @param {Sums} sums
 * @param {Cost} cost
 * @param {number} location
 */
function calleeLines(sums, cost, location) {
  const {down, locations} = sums.source;
  const nameOf = (/** @type {number} */ node) => locations.name[down.nodes.location[node]];
  const calleeOfNode = [-1]; // a node; 0 is the function itself
  for (let node = 1; node < down.nodes.parent.length; node++) {
    const above = calleeOfNode[down.nodes.parent[node]];
    calleeOfNode.push(nameOf(node) === locations.name[location] ? 0 : above || node);
  }
  const callees = new Map();
  sums.ofHolders(down).forEach((costs, holder) => {
    const node = calleeOfNode[down.holders.node[holder]];
    if (node < 0 || !costs[cost]) return;
    const name = node ? nameOf(node) : -1;
    if (!callees.has(name)) callees.set(name, {node, cost: 0, base: 0, size: 0});
    const callee = callees.get(name);
    callee[down.holders.isBase[holder] ? 'base' : 'cost'] += costs[cost];
    callee.size = Math.max(callee.cost, callee.base);
  });
  const sorted = [...callees.values()].sort((a, b) => b.size - a.size);
  const whole = sorted.reduce((sum, {size}) => sum + size, 0);
  return sorted.map((callee) => {
    const [label, ...figures] = weighedLine(sums, cost, down.nodes.location[callee.node], callee, whole);
    return html('div', {class: 'line'}, callee.node ? label : html('span', {class: 'place where'}, 'the allocator'), ...figures);
  });
}

/** @param {string} name */
function findInFlame(name) {
  change({search: `^${name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`, zoom: 0});
  part('flame').focus();
}

/**
 * @param {Sums} sums
 * @param {SiteSums} row
 */
export function siteDetails(sums, {site, costs, base}) {
  const place = placeOf(sums.source, site.location);
  const cost = costs[state.cost] || base[state.cost] ? state.cost : 'allocations';
  const weights = weigh(sums, sums.source.up, cost);
  const error = errorLabel(sums.source, costs, cost);
  /** @type {(name: string, title: string, content: Element[]) => Element} */
  const pane = (name, title, content) => html('section', {class: name}, html('h3', {}, title),
    html('div', {tabindex: 0}, ...content.length ? content : [html('p', {class: 'note'}, 'None to show.')]));
  return html('div', {class: 'details'},
    html('p', {class: 'whole-name'}, place.bareName, ' ', html('span', {class: 'where'}, whereText(place, true))),
    error && html('p', {}, `Estimated ${cost}: `, amountLabel(cost, costs[cost]), error),
    html('p', {}, sizesAndLifetimes(costs, sums.source.hasCollections), ' ',
      html('button', {class: 'link', click: () => findInFlame(place.name)}, 'Find in the flame graph')),
    html('div', {class: 'panes'},
      pane('heaviest', 'Heaviest stack', [stackList(sums, site, weights)]),
      pane('callers', `Callers, by ${cost}`, callerLines(sums, cost, weights, site.node, weights.size[site.node])),
      pane('callees', `Callees of its function, by ${cost}`, calleeLines(sums, cost, site.location))));
}
