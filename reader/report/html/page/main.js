// Unpacks the data, and shows each section anew whenever the state changes.
import {showAccount} from './account.js';
import {remembered, unpack} from './data.js';
import {fill, hideTip, html, part} from './dom.js';
import {listenToFlame, showFlame} from './flame.js';
import {COST_WORDS, durationText} from './format.js';
import {amountLabel} from './pieces.js';
import {listenToSites, showSites} from './sites.js';
import {change, state, watchState} from './state.js';
import {sumUp, wholeSpan} from './sums.js';
import {chosenSpan, listenToTimeline, showTimeline} from './timeline.js';
import {showHeading, showVerdict} from './verdict.js';

/** @typedef {import('./data.js').Facts} Facts */
/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./sums.js').Sums} Sums */

/** @type {Map<string, Source>} */
const unpackedSources = new Map();
const wholeSums = remembered((/** @type {Source} */ source) => sumUp(source, wholeSpan(source)));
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
function showScope({source, span, isWhole, totals}) {
  const [from, to] = [source.steps[span.from], source.steps[span.to]];
  const options = [span.from > 0 && `--from ${from / 1e6}`, span.to < source.steps.length - 1 && `--to ${to / 1e6}`];
  const peakNote = `At the highest of the ${source.stepsAreChunks ? 'chunks’ ends' : 'page’s steps of time'} in the range`;
  fill(part('costs'), ...source.costs.map((cost) => html('button', {
    id: `cost-${cost}`, 'aria-pressed': cost === state.cost,
    title: cost === 'peak' && !isWhole ? peakNote : COST_WORDS[cost].meaning,
    click: () => change({cost, sort: '', ascending: false}),
  }, COST_WORDS[cost].title, !isWhole && (cost === 'peak' && !source.stepsAreChunks ? ' ≈' : ' '),
  !isWhole && amountLabel(cost, totals[cost]))));
  fill(part('range'), ...isWhole ? [html('span', {class: 'note'}, 'Whole recording')] : [
    html('span', {}, 'Allocated from ', html('b', {}, from ? durationText(from) : '0'), ' to ', html('b', {}, durationText(to))),
    html('code', {title: 'The same range, for memreport'}, options.filter(Boolean).join(' ')),
    html('button', {id: 'clear-range', click: () => change({from: 0, to: 0})}, 'Clear')]);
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
    click: () => change({source: name, zoom: 0, site: 0}),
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
 * A section is only built anew where it would differ, which also keeps its scrolling and what has been opened in it.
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
  part('report').classList.toggle('snapshot', source.isSnapshot);
  const {cost, wholeNames, sort, ascending, filter, site} = state;
  if (isStale('choices', source, wholeNames, isDarkTheme())) showChoices(facts);
  if (isStale('verdict', source, wholeNames)) {
    showHeading(facts, source);
    showVerdict(wholeSums(source));
  }
  if (isStale('timeline', sums, wholeNames, part('timeline').clientWidth)) showTimeline(source);
  if (isStale('scope', sums, cost)) showScope(sums);
  if (isStale('account', sums)) showAccount(sums);
  showFlame(sums);
  if (isStale('sites', sums, cost, wholeNames, sort, ascending, filter, site)) showSites(sums);
  // The control that was used has been built anew.
  if (focused && part(focused)) part(focused).focus({preventScroll: true});
}

/** @param {Facts} facts */
function startPage(facts) {
  listenToTimeline();
  listenToFlame();
  listenToSites();
  part('theme').addEventListener('click', () => change({theme: isDarkTheme() ? 'light' : 'dark'}, 'amend'));
  part('whole-names').addEventListener('click', () => change({wholeNames: !state.wholeNames}, 'amend'));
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
