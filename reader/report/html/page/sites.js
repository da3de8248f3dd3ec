// The table of sites. Those that are not shown are summed in a last row, so each column adds up to its total.
import {OTHER, placeOf} from './data.js';
import {fill, html, part} from './dom.js';
import {costWords, countText, durationText, matcher, plural, wholeText} from './format.js';
import {openRow} from './holders.js';
import {amountLabel, changeLabel, errorLabel, placeLabel, sparkline, trendLabel, unknownLabel} from './labels.js';
import {siteDetails} from './site_details.js';
import {change, state} from './state.js';
import {addCosts, noCosts} from './sums.js';

/** @typedef {import('./sums.js').Sums} Sums */
/** @typedef {import('./sums.js').Costs} Costs */
/** @typedef {Sums['sites'][number]} SiteSums */

/**
 * A column of figures.
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {string} meaning
 * @property {(row: {costs: Costs, base: Costs}) => number} value
 * @property {(value: number) => Node | string} label
 * @property {import('./data.js').Cost} [cost] that the figure is an amount of, or a change in
 */

const TRENDS = ['growing', 'levelled', 'churning', 'released'];
const table = {sums: /** @type {Sums} */ ({}), figureCount: 0};

/**
 * @param {import('./data.js').Source} source
 * @returns {Column[]}
 */
function columnsOf(source) {
  /** @type {Column[]} */
  const columns = source.costs.map((cost) =>
    ({key: cost, cost, ...costWords(source, cost), value: ({costs}) => costs[cost], label: (value) => amountLabel(cost, value)}));
  columns.splice(1, 0, {key: 'blocks', title: 'Blocks', meaning: `Blocks ${source.snapshot ? 'in use' : 'not freed by the end'}`,
    value: ({costs}) => costs.blocks, label: (value) => amountLabel('allocations', value)});
  columns.push({key: 'size', title: 'Size', meaning: 'The mean size of an allocation',
    value: ({costs}) => Math.floor(costs.allocated / (costs.allocations || 1)),
    label: (value) => amountLabel('allocated', value),
  }, {key: 'lifetime', title: 'Lifetime', meaning: 'The mean lifetime of the blocks that were freed',
    value: ({costs}) => costs.frees ? costs.lifetimes / costs.frees : -1,
    label: (value) => value < 0 ? html('span', {class: 'zero'}, '–') : html('data', {value}, durationText(value))});
  if (source.snapshot) columns.pop();
  if (source.hasBase) {
    columns.unshift({key: 'change', title: 'Change', cost: state.cost,
      meaning: `${costWords(source, state.cost).title}, against the base`,
      value: ({costs, base}) => costs[state.cost] - base[state.cost], label: (value) => changeLabel(state.cost, value)});
  }
  return columns;
}

/** @param {Column[]} columns */
function sortKey(columns) {
  const isKnown = ['name', 'trend', ...columns.map(({key}) => key)].includes(state.sort);
  return isKnown ? state.sort : table.sums.source.hasBase ? 'change' : state.cost;
}

/**
 * @param {SiteSums[]} rows
 * @param {Column[]} columns
 */
function sortRows(rows, columns) {
  const key = sortKey(columns);
  const column = columns.find((other) => other.key === key);
  const nameOf = (/** @type {SiteSums} */ {site}) => placeOf(table.sums.source, site.location).name;
  /** @type {(row: SiteSums) => number} */
  const rank = (row) => !column ? row.site.growth - [...TRENDS, row.site.trend].indexOf(row.site.trend) :
    key === 'change' ? Math.abs(column.value(row)) : column.value(row);
  const direction = state.ascending ? 1 : -1;
  return rows.sort((a, b) => direction * (key === 'name' ? nameOf(a).localeCompare(nameOf(b)) : rank(a) - rank(b)) ||
    b.costs[state.cost] - a.costs[state.cost] || b.costs.allocated - a.costs.allocated);
}

/** @param {Column[]} columns */
function headingRow(columns) {
  /** @type {(column: {key: string, title: string, meaning: string}) => Element} */
  const heading = ({key, title, meaning}) => {
    const isSorted = key === sortKey(columns);
    const click = () => change({sort: key, ascending: isSorted ? !state.ascending : key === 'name'});
    return html('th', {class: key, 'aria-sort': !isSorted ? 'none' : state.ascending ? 'ascending' : 'descending'},
      html('button', {id: `sort-${key}`, title: meaning, click}, title));
  };
  return html('tr', {}, heading({key: 'name', title: 'Site', meaning: 'The line that blocks are charged to'}),
    html('th', {class: 'curve'}, 'Live bytes'),
    heading({key: 'trend', title: table.sums.isWhole ? 'Trend' : 'Overall trend',
      meaning: `Over ${wholeText(table.sums.source)}`}),
    ...columns.map(heading));
}

/**
 * @param {Column[]} columns
 * @param {{costs: Costs, base: Costs}} row
 */
function figureCells(columns, row) {
  const {source, totals, unknown} = table.sums;
  const share = 100 * row.costs[state.cost] / (totals[state.cost] || 1);
  return columns.map(({key, value, label, cost}) => {
    if (cost && unknown.includes(cost)) return html('td', {class: key}, unknownLabel());
    const error = cost && errorLabel(source, row.costs, cost, key === 'change' ? row.base : undefined);
    return html('td', key === state.cost ? {class: `${key} chosen`, style: `--share: ${share}%`} : {class: key},
      label(value(row)), error ? html('div', {}, error) : false);
  });
}

/**
 * @param {Column[]} columns
 * @param {SiteSums} row
 */
function siteRows(columns, row) {
  const {sums} = table;
  const {site} = row;
  const isOpen = site.node === state.site;
  // Selecting a figure to copy it ends in a click too, and a double click must not close what it has opened.
  const click = (/** @type {MouseEvent} */ {detail}) =>
    (!detail || (detail < 2 && !String(getSelection()))) && change({site: isOpen ? 0 : site.node, callers: ''});
  const main = html('tr', {class: isOpen ? 'site open' : 'site', click},
    html('th', {scope: 'row'},
      html('button', {id: `site-${site.node}`, 'aria-expanded': isOpen}, placeLabel(sums.source, site.location))),
    html('td', {class: 'curve'}, sparkline(sums.source, site, sums.span)),
    html('td', {class: 'trend-cell'}, trendLabel(site)), ...figureCells(columns, row));
  return isOpen ? [main, html('tr', {class: 'opened'}, html('td', {colspan: columns.length + 3}, siteDetails(sums, row)))] :
    [main];
}

/**
 * @param {Column[]} columns
 * @param {SiteSums[]} rows those that are not shown
 * @param {number} moreCount how many of them could be
 */
function restRow(columns, rows, moreCount) {
  const rest = {
    costs: rows.reduce((sum, {costs}) => addCosts(sum, costs), noCosts()),
    base: rows.reduce((sum, {base}) => addCosts(sum, base), noCosts()),
  };
  const click = () => change({rows: 4 * state.rows});
  const hasMerged = rows.some(({site}) => site.location === OTHER);
  return html('tr', {id: 'rest'},
    html('th', {colspan: 3}, hasMerged ? 'Other sites ' : `${plural(rows.length, 'other site')} `, moreCount > 0 &&
      html('button', {id: 'show-more', class: 'link', click}, `Show ${countText(Math.min(moreCount, 3 * state.rows))} more`)),
    ...figureCells(columns, rest));
}

/** @param {Sums} sums */
export function showSites(sums) {
  table.sums = sums;
  const columns = columnsOf(sums.source);
  table.figureCount = columns.length;
  const matches = matcher(state.filter);
  const active = sums.sites.filter(({site, costs, base}) =>
    [costs, base].some(({allocations, allocated}) => allocations || allocated) || site.node === state.site);
  const listed = sortRows(active.filter(({site}) =>
    site.location !== OTHER && matches(placeOf(sums.source, site.location))), columns);
  const shown = new Set(listed.filter(({site}, rank) => rank < state.rows || site.node === state.site));
  const rest = active.filter((row) => !shown.has(row));
  fill(part('site-count'), plural(listed.length, 'site'));
  fill(part('sites'), html('thead', {}, headingRow(columns)),
    html('tbody', {}, ...[...shown].flatMap((row) => siteRows(columns, row))),
    html('tfoot', {}, rest.length > 0 && restRow(columns, rest, listed.length - shown.size),
      html('tr', {id: 'total'}, html('th', {colspan: 3}, 'Total'),
        ...figureCells(columns, {costs: sums.totals, base: sums.baseTotals}))));
}

/** Where the figures would leave too little room for the names, each row takes two lines. */
export function fitSites() {
  const [NAME_WIDTH, CURVE_AND_TREND_WIDTH, FIGURE_WIDTH] = [290, 236, 88];
  part('sites').classList.toggle('stacked',
    part('report').clientWidth < NAME_WIDTH + CURVE_AND_TREND_WIDTH + FIGURE_WIDTH * table.figureCount);
}

/**
 * Opens a site's row, and takes the reader there.
 * @param {number} node
 * @param {Partial<import('./state.js').State>} changes
 */
export function openSite(node, changes) {
  openRow(`site-${node}`, {site: node, callers: '', filter: '', ...changes});
}
