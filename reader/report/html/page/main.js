// Unpacks the data, and redraws each section whenever the state changes.
import {showBreakdown} from './rss_breakdown.js';
import {memoize, unpack} from './data.js';
import {fill, hideTip, html, part} from './dom.js';
import {listenToFlame, showFlame} from './flame.js';
import {costWords, timeText} from './format.js';
import {showHolders} from './holders.js';
import {amountLabel, unknownLabel} from './labels.js';
import {showRestarts} from './restarts.js';
import {keepScrollPositions} from './scroll.js';
import {fitSites, showSites} from './sites.js';
import {showSnapshot} from './snapshot.js';
import {change, state, watchState} from './state.js';
import {sumUp, wholeSpan} from './sums.js';
import {chosenSpan, listenToTimeline, showTimeline} from './timeline.js';
import {showHeading, showOverview, showTotals} from './overview.js';

/** @typedef {import('./data.js').Facts} Facts */
/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./sums.js').Sums} Sums */

/** @type {Map<string, Source>} */
const unpackedSources = new Map();
const wholeSums = memoize((/** @type {Source} */ source) => sumUp(source, wholeSpan(source)));
const textFields = /** @type {HTMLInputElement[]} */ ([part('search'), part('filter')]); // named as in the state
const prefersDark = matchMedia('(prefers-color-scheme: dark)');

/** @type {Sums | undefined} */
let lastSums;

/** @param {Source} source */
function chosenSums(source) {
  const span = chosenSpan(source);
  const isWanted = (/** @type {Sums} */ sums) =>
    sums.source === source && sums.span.from === span.from && sums.span.to === span.to;
  if (!lastSums || !isWanted(lastSums)) lastSums = isWanted(wholeSums(source)) ? wholeSums(source) : sumUp(source, span);
  return lastSums;
}

/** @param {Sums} sums */
function showScope({source, span, isWhole, totals, unknown}) {
  const [from, to] = [source.steps[span.from], source.steps[span.to]];
  // An end that the reader has not moved is still that of the options that the page was written with.
  const limits = {from: span.from > 0 ? from : source.window.from, to: span.to < source.steps.length - 1 ? to : source.window.to};
  const options = Object.entries(limits).filter(([, time]) => time).map(([name, time]) => `--${name} ${time / 1e6}`);
  const peakNote = `A lower bound, from the highest of the ${source.stepsAreChunks ? 'chunks’ ends' : 'page’s steps of time'}`;
  fill(part('costs'), ...source.costs.map((cost) => html('button', {
    id: `cost-${cost}`, 'aria-pressed': cost === state.cost,
    title: cost === 'peak' && !isWhole ? peakNote : costWords(source, cost).meaning,
    click: () => change({cost, sort: '', ascending: false}),
  }, costWords(source, cost).title, !isWhole && (cost === 'peak' ? ' ≥ ' : ' '),
  !isWhole && (unknown.includes(cost) ? unknownLabel() : amountLabel(cost, totals[cost])))));
  fill(part('range'), ...!options.length ? [html('span', {class: 'note'}, 'Whole recording')] : [
    html('span', {}, 'Allocated from ', html('b', {}, from || source.clock ? timeText(source, from) : '0'), ' to ',
      html('b', {}, timeText(source, to))),
    html('code', {title: 'The same range, for memreport'}, options.join(' ')),
    !isWhole && html('button', {id: 'clear-range', click: () => change({from: 0, to: 0})}, 'Clear')]);
}

function isDarkTheme() {
  return state.theme ? state.theme === 'dark' : prefersDark.matches;
}

/** @param {Facts} facts */
function showChoices({sources}) {
  document.documentElement.classList.toggle('dark', isDarkTheme());
  document.documentElement.classList.toggle('whole-names', state.wholeNames);
  fill(part('theme'), isDarkTheme() ? 'Light' : 'Dark');
  part('whole-names').setAttribute('aria-pressed', String(state.wholeNames));
  fill(part('sources'), ...sources.length < 2 ? [] : sources.map((name, index) => html('button', {
    id: `source-choice-${index}`, 'aria-pressed': name === state.source,
    click: () => change({source: name, zoom: 0, site: 0, callers: '', holder: 0}),
  }, name)));
}

/** @param {unknown} problem */
function showFailure(problem) {
  document.body.setAttribute('aria-busy', 'false');
  fill(part('caveats'), html('p', {}, 'DecompressionStream' in window ?
    `This report cannot be shown (${problem}). If the file was cut off, copy it again.` :
    'This browser is too old for the report, which needs DecompressionStream. Use a newer one.'));
}

/** @type {Map<string, unknown[]>} */
const shownInputs = new Map();

/**
 * A section is rebuilt only if its inputs have changed, which also keeps its scroll position and open rows.
 * @param {string} section
 * @param {unknown[]} inputs
 */
function isStale(section, ...inputs) {
  const shown = shownInputs.get(section);
  shownInputs.set(section, inputs);
  return !shown || inputs.some((input, i) => input !== shown[i]);
}

/** @param {Facts} facts */
function showPage(facts) {
  const name = state.source = facts.sources.includes(state.source) ? state.source : facts.start.source;
  const source = unpackedSources.get(name);
  document.body.setAttribute('aria-busy', String(!source));
  if (!source) {
    unpack(`source-${facts.sources.indexOf(name)}`).then((unpacked) => {
      unpackedSources.set(name, unpacked);
      showPage(facts);
    }).catch(showFailure);
    return;
  }
  if (!source.costs.includes(state.cost)) state.cost = 'leaked';
  const focused = document.activeElement && document.activeElement.id;
  const sums = chosenSums(source);
  part('report').hidden = false;
  part('report').classList.toggle('snapshot', Boolean(source.snapshot));
  hideTip();
  const {cost, wholeNames, sort, ascending, filter, rows, site, callers, holder, holderRows} = state;
  if (isStale('choices', source, wholeNames, isDarkTheme())) showChoices(facts);
  if (isStale('overview', source, wholeNames, sums.isWhole)) {
    showHeading(facts, source);
    showOverview(wholeSums(source), !sums.isWhole);
    showRestarts(source);
    showSnapshot(source);
  }
  if (isStale('totals', sums)) showTotals(sums);
  if (isStale('timeline', sums, wholeNames, part('timeline').clientWidth)) showTimeline(source);
  if (isStale('scope', sums, cost)) showScope(sums);
  if (isStale('breakdown', sums)) showBreakdown(sums);
  // Setting a field to the text that it has could move the caret of someone who types.
  for (const field of textFields) {
    const text = field.id === 'search' ? state.search : filter;
    if (field.value !== text) field.value = text;
  }
  showFlame(sums);
  if (isStale('sites', sums, cost, wholeNames, sort, ascending, filter, rows, site, callers)) showSites(sums);
  fitSites();
  if (isStale('holders', sums, cost, wholeNames, holder, holderRows)) showHolders(sums);
  if (isStale('scroll')) keepScrollPositions();
  // The focused control has been rebuilt, so it must get the focus again.
  if (focused && part(focused)) part(focused).focus({preventScroll: true});
}

/** @param {Facts} facts */
function startPage(facts) {
  if (facts.start.byHolder || facts.traces[0].isSnapshot) part('scope').after(part('holders-card'));
  listenToTimeline();
  listenToFlame();
  for (const field of textFields) field.addEventListener('input', () => change({[field.id]: field.value}, field.id));
  part('theme').addEventListener('click', () => change({theme: isDarkTheme() ? 'light' : 'dark'}));
  part('whole-names').addEventListener('click', () => change({wholeNames: !state.wholeNames}));
  prefersDark.addEventListener('change', () => showPage(facts));
  window.addEventListener('resize', () => showPage(facts));
  window.addEventListener('scroll', hideTip);
  window.addEventListener('keydown', (event) => {
    if (event.key !== '/' || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    part('search').focus();
  });
  watchState(facts.start, () => showPage(facts));
}

unpack('facts-data').then(startPage).catch(showFailure);
