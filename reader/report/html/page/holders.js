// The table of holders, and the lines that lead from a holder to its sites and back.
import {fill, html, part} from './dom.js';
import {countText, plural, shareText} from './format.js';
import {UNRECORDED, holderSums, largestShares, pathLabel} from './holder_sums.js';
import {amountLabel, changeLabel, placeLabel} from './labels.js';
import {change, state} from './state.js';

/** @typedef {import('./data.js').Holders} Holders */
/** @typedef {import('./sums.js').Sums} Sums */

/**
 * Opens a row of one of the tables, and takes the reader there.
 * @param {string} id of the row's button
 * @param {Partial<import('./state.js').State>} changes
 */
export function openRow(id, changes) {
  change(changes);
  part(id).focus({preventScroll: true});
  part(id).scrollIntoView({block: 'start'});
}

/**
 * Lists the largest shares, and sums the rest in a last line.
 * @param {[number, number][]} shares
 * @param {(other: number) => Element} labelOf
 */
function shareLines(shares, labelOf) {
  const MOST_LINES = 12;
  const sum = (/** @type {[number, number][]} */ some) => some.reduce((total, [, bytes]) => total + bytes, 0);
  /** @type {(label: Element, bytes: number) => Element} */
  const line = (label, bytes) => html('div', {class: 'line'}, label, amountLabel('leaked', bytes),
    html('span', {class: 'share', style: `--share: ${100 * bytes / sum(shares)}%`}, shareText(bytes, sum(shares))));
  const rest = shares.slice(MOST_LINES);
  return [...shares.slice(0, MOST_LINES).map(([other, bytes]) => line(labelOf(other), bytes)),
    ...rest.length ? [line(html('span', {class: 'place where'}, `${countText(rest.length)} more`), sum(rest))] : []];
}

/**
 * @param {Sums} sums of a source that has holders
 * @param {number} site a node of `up`
 */
export function heldByLines(sums, site) {
  return shareLines(largestShares(holderSums(sums).nodesOfSite, site), (node) =>
    html('button', {class: 'jump', click: () => openRow(`holder-${node}`, {holder: node})},
      pathLabel(/** @type {Holders} */ (sums.source.holders), node)));
}

/**
 * @param {Sums} sums
 * @param {number} node
 */
function holderDetails(sums, node) {
  const {source} = sums;
  const {kind, sitesOfNode} = holderSums(sums);
  const siteLabel = (/** @type {number} */ site) => site > 0 ?
    html('button', {class: 'jump', click: () => openRow(`site-${site}`, {site, callers: '', filter: ''})},
      placeLabel(source, source.up.nodes.location[site])) :
    html('span', {class: 'place where'}, site !== UNRECORDED ? 'other sites' :
      source.service && source.service.snapshot ? 'lines that a snapshot cannot tell' :
      `not recorded: older than the recording${source.sampleInterval ? ', or not sampled' : ''}`);
  const showInFlame = () => {
    change({byHolder: true, cost: kind, zoom: node, search: ''});
    part('flame').focus();
  };
  return html('div', {class: 'details'},
    html('p', {}, html('button', {id: 'holder-in-flame', class: 'link', click: showInFlame}, 'Show in the flame graph')),
    html('div', {class: 'panes'}, html('section', {class: 'allocated-at'},
      html('h3', {}, source.snapshot ? 'Its blocks, by size' : 'Allocated at'),
      html('div', {}, ...shareLines(largestShares(sitesOfNode, node), siteLabel)))));
}

/**
 * @param {Sums} sums
 * @param {number[]} nodes
 */
function holderFigures(sums, nodes) {
  const {own, ownBase, blocks, weights} = holderSums(sums);
  const sum = (/** @type {Float64Array} */ amounts) => nodes.reduce((total, node) => total + amounts[node], 0);
  return [
    sums.source.hasBase && html('td', {class: 'change'}, changeLabel('leaked', sum(own) - sum(ownBase))),
    html('td', {class: 'bytes chosen', style: `--share: ${100 * sum(own) / (weights.cost[0] || 1)}%`},
      amountLabel('leaked', sum(own))),
    html('td', {class: 'blocks'}, amountLabel('allocations', sum(blocks))),
  ];
}

/**
 * @param {Sums} sums
 * @param {number} node
 */
function holderRows(sums, node) {
  const holders = /** @type {Holders} */ (sums.source.holders);
  const isOpen = node === state.holder;
  const click = (/** @type {MouseEvent} */ {detail}) =>
    (!detail || (detail < 2 && !String(getSelection()))) && change({holder: isOpen ? 0 : node});
  const type = holders.nodes.type[node];
  const main = html('tr', {class: isOpen ? 'holder open' : 'holder', click},
    html('th', {scope: 'row'}, html('button', {id: `holder-${node}`, 'aria-expanded': isOpen}, pathLabel(holders, node),
      Boolean(type) && html('span', {class: 'where', title: type}, type))),
    ...holderFigures(sums, [node]),
    html('td', {class: 'held'}, amountLabel('leaked', holderSums(sums).weights.cost[node])));
  return isOpen ? [main, html('tr', {class: 'opened'}, html('td', {colspan: main.children.length}, holderDetails(sums, node)))] :
    [main];
}

/** @param {Sums} sums */
export function showHolders(sums) {
  const {source} = sums;
  part('holders-card').hidden = !source.holders;
  if (!source.holders) return;
  const {kind, own, ownBase} = holderSums(sums);
  const all = [...own.keys()].filter((node) => node && (own[node] || ownBase[node] || node === state.holder))
    .sort((a, b) => Math.abs(own[b] - ownBase[b]) - Math.abs(own[a] - ownBase[a]));
  const isShown = (/** @type {number} */ node, /** @type {number} */ rank) => rank < state.holderRows || node === state.holder;
  const rest = all.filter((node, rank) => !isShown(node, rank));
  const headings = [...source.hasBase ? [['Change', 'Against the base']] : [],
    [kind === 'leaked' ? 'In use' : 'Unreachable', 'The bytes at the end of this very path'], ['Blocks', 'Their number'],
    ['Holds', 'With the bytes of all longer paths that start with it']];
  fill(part('holder-count'), plural(all.length, 'holder'));
  fill(part('holder-notes'), source.snapshot ? '' :
    source.service && source.service.snapshot ? `From ${source.service.snapshot}` :
    `What was in use when recording ended${sums.isWhole ? '' : ', of the blocks allocated in the range'}`);
  fill(part('holders'),
    html('thead', {}, html('tr', {}, html('th', {class: 'name'}, 'Path'),
      ...headings.map(([title, meaning]) => html('th', {title: meaning}, title)))),
    html('tbody', {}, ...all.filter(isShown).flatMap((node) => holderRows(sums, node))),
    html('tfoot', {}, rest.length > 0 && html('tr', {id: 'other-holders'},
      html('th', {}, `${plural(rest.length, 'other holder')} `,
        html('button', {id: 'show-more-holders', class: 'link', click: () => change({holderRows: 4 * state.holderRows})},
          `Show ${countText(Math.min(rest.length, 3 * state.holderRows))} more`)),
      ...holderFigures(sums, rest), html('td')),
    html('tr', {id: 'all-holders'}, html('th', {}, 'Total'), ...holderFigures(sums, all), html('td'))));
}
