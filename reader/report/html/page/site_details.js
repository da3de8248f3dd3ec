// The details that a row of the table opens: the site's figures, its whole stack, its callers and its callees.
import {OTHER, childrenOf, placeOf} from './data.js';
import {html, part} from './dom.js';
import {bytesText, costWords, countText, durationText, plural, shareText, whereText, wholeText} from './format.js';
import {heldByLines} from './holders.js';
import {amountLabel, changeLabel, errorLabel, placeLabel} from './labels.js';
import {change, state} from './state.js';
import {rangeToHighest, weigh} from './sums.js';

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
    `${countText(frees)} freed, after ${durationText(lifetimes / frees)} on average and up to ${durationText(longest)}.` :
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
 * Returns the locations from a node to the root, without the root.
 * @param {{parent: number[], location: number[]}} nodes
 * @param {number} start
 */
function pathToRoot({parent, location}, start) {
  const path = [];
  for (let node = start; node; node = parent[node]) path.push(location[node]);
  return path;
}

/**
 * Returns the site's heaviest whole stack, or with a base the one that has changed most, from the allocator outwards.
 * A heavier one may lie among those merged into "[other]". Then it returns the heaviest of the whole report.
 * @param {Sums} sums
 * @param {import('./sums.js').Site} site
 * @param {Cost} cost
 * @returns {{locations: number[], own: number, isOfRange: boolean}} `own` is the site's index among the locations
 */
function heaviestStack(sums, site, cost) {
  const {up, examples, locations} = sums.source;
  const costsOfNodes = new Map();
  for (const stackSet of site.stackSets) {
    const [node, amount] = [up.stackSets.node[stackSet], sums.ofStackSets(up)[stackSet][cost]];
    costsOfNodes.set(node, (costsOfNodes.get(node) || 0) + (up.stackSets.isBase[stackSet] ? -amount : amount));
  }
  const [heaviest] = [...costsOfNodes].reduce((best, next) => Math.abs(next[1]) > Math.abs(best[1]) ? next : best);
  const path = pathToRoot(up.nodes, heaviest).reverse();
  // Only the example has the wrappers.
  const example = pathToRoot(examples, site.heaviest[cost] || 0);
  const own = example.includes(site.location) ? example.indexOf(site.location) :
    example.findIndex((location) => locations.name[location] === locations.name[site.location]);
  const isMerged = path.includes(OTHER);
  return isMerged || path.join() === example.slice(own).join() ? {locations: example, own, isOfRange: sums.isWhole || !isMerged} :
    {locations: path, own: 0, isOfRange: true};
}

/**
 * Returns how many frames at the start of a path are the machinery of an import, with the built-in functions between them.
 * @param {import('./data.js').Source} source
 * @param {number[]} path
 */
function loaderFrames(source, path) {
  let count = 0;
  for (const [at, location] of path.entries()) {
    const {kind, line} = placeOf(source, location);
    if (source.locations.isLoader[location]) count = at + 1;
    else if (!count || (kind === 'script' && line)) break;
  }
  return count;
}

/**
 * @param {import('./data.js').Source} source
 * @param {{locations: number[], own: number}} stack
 */
function stackList(source, {locations, own}) {
  const list = html('ol', {class: 'stack'});
  for (let at = 0, repeats = 1; at < locations.length; at += repeats) {
    repeats = at === own ? 0 : loaderFrames(source, locations.slice(at, at < own ? own : undefined));
    if (repeats > 1) {
      list.append(html('li', {class: 'where'}, `(${repeats} frames of import machinery)`));
      continue;
    }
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
 * Returns whether the reader has opened or closed a part of the details, and the listener that does so.
 * @param {string} key
 */
function toggleOf(key) {
  const keys = state.callers.split('.').filter(Boolean);
  const isToggled = keys.includes(key);
  const click = (/** @type {MouseEvent} */ event) => {
    event.preventDefault();
    if (event.detail < 2) change({callers: (isToggled ? keys.filter((other) => other !== key) : [...keys, key]).join('.')});
  };
  return {isToggled, click};
}

/**
 * Returns the lines of a list. A long one ends in a button that shows the rest.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} lineOf
 */
function listLines(key, items, lineOf) {
  const LINES_AT_FIRST = 30;
  const {isToggled, click} = toggleOf(key);
  if (isToggled || items.length <= LINES_AT_FIRST) return items.map(lineOf);
  return [...items.slice(0, LINES_AT_FIRST).map(lineOf),
    html('button', {class: 'link', click}, `Show all ${countText(items.length)}`)];
}

/**
 * Lists a node's callers. Each opens to show its own callers, and those along the main path start open.
 * @param {Sums} sums
 * @param {Cost} cost
 * @param {number} callee
 * @param {number} whole
 * @returns {HTMLElement[]}
 */
function callerLines(sums, cost, callee, whole, levelsToOpen = 12) {
  const {up} = sums.source;
  const weights = weigh(sums, up, cost);
  const callersOf = (/** @type {number} */ node) => heaviestFirst(childrenOf(up.nodes)[node], weights);
  const callers = callersOf(callee);
  return listLines(`all${callee}`, callers, (node) => {
    const weight = {cost: weights.cost[node], base: weights.base[node], size: weights.size[node]};
    const line = weighedLine(sums, cost, up.nodes.location[node], weight, whole);
    if (!callersOf(node).length) return html('div', {class: 'line'}, ...line);
    const {isToggled, click} = toggleOf(String(node));
    const isOpen = isToggled !== (levelsToOpen > 0 && weight.size > whole / 2);
    // Only forks are indented, so that a long chain leaves room for its names.
    const details = html('details', {class: callers.length > 1 || callersOf(node).length > 1 ? 'fork' : ''},
      html('summary', {id: `caller-${node}`, class: 'line', click}, ...line));
    if (details.toggleAttribute('open', isOpen))
      details.append(...callerLines(sums, cost, node, whole, levelsToOpen - 1));
    return details;
  });
}

/**
 * Lists what the site's function calls, anywhere in a stack. A stack counts at the function's innermost frame.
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
  sums.ofStackSets(down).forEach((costs, stackSet) => {
    const node = calleeOfNode[down.stackSets.node[stackSet]];
    if (node < 0 || !costs[cost]) return;
    const name = node ? nameOf(node) : -1;
    if (!callees.has(name)) callees.set(name, {node, cost: 0, base: 0, size: 0});
    const callee = callees.get(name);
    callee[down.stackSets.isBase[stackSet] ? 'base' : 'cost'] += costs[cost];
    callee.size = Math.max(callee.cost, callee.base);
  });
  const sorted = [...callees.values()].sort((a, b) => b.size - a.size);
  const whole = sorted.reduce((sum, {size}) => sum + size, 0);
  return listLines('callees', sorted, (callee) => {
    const [label, ...figures] = weighedLine(sums, cost, down.nodes.location[callee.node], callee, whole);
    return html('div', {class: 'line'}, callee.node ? label : html('span', {class: 'place where'}, 'the allocator'), ...figures);
  });
}

/**
 * Returns the chosen cost, or if the site has none of it, one that it has.
 * @param {import('./data.js').Source} source
 * @param {import('./sums.js').Costs} costs
 * @param {import('./sums.js').Costs} base
 * @returns {Cost}
 */
function shownCost({snapshot}, costs, base) {
  return costs[state.cost] || base[state.cost] ? state.cost : snapshot ? 'leaked' : 'allocations';
}

/**
 * If the site has none of the chosen cost, this also chooses a view in which it has some.
 * @param {Sums} sums
 * @param {SiteSums} row
 */
function findInFlame({source}, {site, costs, base}) {
  const cost = shownCost(source, costs, base);
  const view = (cost !== state.cost && state.cost === 'leaked' && rangeToHighest(source, site)) || {cost};
  change({search: `^${placeOf(source, site.location).name}$`, zoom: 0, byHolder: false, ...view});
  part('flame').focus();
}

/**
 * @param {Sums} sums
 * @param {SiteSums} row
 */
export function siteDetails(sums, {site, costs, base}) {
  const {source} = sums;
  const place = placeOf(source, site.location);
  const cost = shownCost(source, costs, base);
  const byCost = `by ${costWords(source, cost).title.toLowerCase()}`;
  const error = errorLabel(source, costs, cost);
  const stack = heaviestStack(sums, site, cost);
  /** @type {(name: string, title: string, content: Element[]) => Element} */
  const pane = (name, title, content) => html('section', {class: name}, html('h3', {}, title),
    html('div', {}, ...content.length ? content : [html('p', {class: 'note'}, 'None to show.')]));
  return html('div', {class: 'details'},
    html('p', {class: 'whole-name'}, place.bareName, ' ', html('span', {class: 'where'}, whereText(place, true))),
    error && html('p', {}, `Estimated ${cost}: `, amountLabel(cost, costs[cost]), error),
    html('p', {}, !source.snapshot && sizesAndLifetimes(costs, source.hasCollections), ' ',
      html('button', {class: 'link', click: () => findInFlame(sums, {site, costs, base})}, 'Find in the flame graph')),
    Boolean(source.holders) && html('div', {class: 'panes'},
      pane('held-by', source.snapshot ? 'Held by' : 'Held by, when recording ended', heldByLines(sums, site.node))),
    html('div', {class: 'panes'},
      pane('heaviest', `Heaviest stack${stack.isOfRange ? '' : ` over ${wholeText(source)}`}, ${byCost}`,
        [stackList(source, stack)]),
      pane('callers', `Callers, ${byCost}`, callerLines(sums, cost, site.node, weigh(sums, source.up, cost).size[site.node])),
      pane('callees', `Callees of its function, ${byCost}`, calleeLines(sums, cost, site.location))));
}
