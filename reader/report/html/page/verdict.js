// The top of the page: what was recorded, what to beware of, the totals, and the sites that are growing.
import {fill, html, part} from './dom.js';
import {COST_WORDS, bytesText, countText, durationText, plural, shareText} from './format.js';
import {amountLabel, changeLabel, errorLabel, placeLabel, sparkline, trendLabel} from './pieces.js';
import {openSite} from './sites.js';

/** @typedef {import('./sums.js').Sums} Sums */
/** @typedef {import('./data.js').Cost} Cost */

/** @param {import('./data.js').Trace} trace */
function traceText({pid, started, duration, attached, isSnapshot, ending}) {
  const date = new Date(started / 1000).toLocaleString(undefined,
    {year: 'numeric', month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit'});
  if (isSnapshot) return `pid ${pid} · snapshot of ${date}`;
  return `pid ${pid} · ${attached ? 'attached' : 'started'} ${date} · recorded for ${durationText(duration)}` +
    (ending && `, until ${ending}`);
}

/**
 * @param {import('./data.js').Facts['filters']} filters
 * @param {number[]} steps
 */
function filterText({hasWindow, olderThan, threads, focus, ignore}, steps) {
  return [
    hasWindow && `only blocks allocated from ${durationText(steps[0])} to ${durationText(steps[steps.length - 1])}`,
    olderThan && `only blocks allocated at least ${durationText(olderThan)} before the end`,
    threads.length && `only the threads ${threads.join(' or ')}`,
    focus.length && `only stacks with ${focus.join(' or ')}`,
    ignore.length && `no stacks with ${ignore.join(' or ')}`,
  ].filter(Boolean).join(' · ');
}

/**
 * @param {import('./data.js').Facts} facts
 * @param {import('./data.js').Source} source
 */
export function showHeading({traces, filters, version}, source) {
  const TRACES_SHOWN = 4;
  const merged = traces.filter((trace) => !trace.isBase);
  document.title = `${merged[0].command.slice(0, 80)} · memattach`;
  fill(part('command'), merged[0].command);
  part('command').title = merged[0].command;
  const lines = [
    traceText(merged[0]),
    ...merged.slice(1, TRACES_SHOWN).map((trace) => `merged with ${trace.command} · ${traceText(trace)}`),
    ...merged.length > TRACES_SHOWN ? [`and with ${plural(merged.length - TRACES_SHOWN, 'more trace')}`] : [],
    ...traces.filter((trace) => trace.isBase).map((trace) => `compared with ${trace.command} · ${traceText(trace)}`),
    filterText(filters, source.steps),
  ].filter(Boolean);
  fill(part('facts'), ...lines.map((line) => html('p', {title: line}, line)));
  fill(part('version'), `memreport ${version}`);
}

/**
 * @param {Sums} sums
 * @param {Cost} cost
 */
function totalNote({source, totals, peakTime}, cost) {
  const seconds = (source.steps[source.steps.length - 1] - source.steps[0]) / 1e6 || 1;
  return {
    leaked: `in ${plural(totals.blocks, 'block')}` + (totals.suppressed ? `, ${bytesText(totals.suppressed)} suppressed` : ''),
    unreachable: `${shareText(totals.unreachable, totals.leaked)} of what leaked`,
    peak: `after ${durationText(peakTime)}${source.peakIsExact ? '' : ', at a chunk’s end'}`,
    allocated: `${bytesText(totals.allocated / seconds)}/s`,
    allocations: `${countText(totals.allocations / seconds)} a second`,
    temporary: `${shareText(totals.temporary, totals.allocations)} of allocations`,
  }[cost];
}

/**
 * @param {Sums} sums
 * @param {Cost} cost
 */
function totalTile(sums, cost) {
  const {source, totals, baseTotals} = sums;
  return html('div', {id: `total-${cost}`},
    html('dt', {title: COST_WORDS[cost].meaning}, COST_WORDS[cost].title),
    html('dd', {}, amountLabel(cost, totals[cost]), errorLabel(source, totals, cost),
      source.hasBase && changeLabel(cost, totals[cost] - baseTotals[cost])),
    html('dd', {class: 'note'}, totalNote(sums, cost)));
}

/**
 * @param {Sums} sums
 * @param {Sums['sites']} growing
 * @returns {[string, string]} a class and a sentence
 */
function headline({source, totals}, growing) {
  const growth = bytesText(growing.reduce((sum, {site}) => sum + site.growth, 0));
  if (growing.length === 1) return ['bad', `One site is growing, by ${growth}/s`];
  if (growing.length) return ['bad', `${countText(growing.length)} sites are growing, by ${growth}/s together`];
  if (source.isSnapshot) return ['unsure', 'A snapshot: “leaked” is every block in use. The text report has the free memory.'];
  if (source.showsFragmentation) return ['bad', 'No site is growing, but the RSS is'];
  if (!totals.allocations) return ['unsure', 'Nothing was allocated'];
  return source.canTellGrowth ? ['good', 'No site is growing'] : ['unsure', 'Too short a time to tell what is growing'];
}

/** @param {Sums} sums of the whole recording */
export function showVerdict(sums) {
  const GROWING_SHOWN = 3;
  const {source} = sums;
  const growing = sums.sites.filter(({site}) => site.growth).sort((a, b) => b.site.growth - a.site.growth);
  const [mood, sentence] = headline(sums, growing);
  fill(part('caveats'), ...source.caveats.map((text) => html('p', {}, html('b', {}, 'Note: '), `${text}.`)));
  fill(part('totals'), ...source.costs.map((cost) => totalTile(sums, cost)));
  part('headline').className = mood;
  fill(part('headline'), sentence, source.showsFragmentation && html('p', {class: 'note'},
    'Most of the RSS’s growth is memory that the allocator keeps beyond the live blocks: fragmentation, not a leak. ' +
    'With glibc, try fewer arenas (MALLOC_ARENA_MAX=2), or call malloc_trim(0) after a burst of frees.'));
  fill(part('growing'), ...growing.slice(0, GROWING_SHOWN).map(({site, costs}) =>
    html('button', {click: () => openSite(site.node, {})},
      sparkline(source, site, sums.span), trendLabel(site), placeLabel(source, site.location),
      html('span', {class: 'held'}, ...costs.leaked ?
        [amountLabel('leaked', costs.leaked), ` in ${plural(costs.blocks, 'block')}`] :
        [amountLabel('peak', costs.peak), ' at the peak, freed at the very end']))),
  growing.length > GROWING_SHOWN && html('button', {
    class: 'link', click: () => openSite(growing[GROWING_SHOWN].site.node, {sort: 'trend', ascending: false}),
  }, `and ${countText(growing.length - GROWING_SHOWN)} more`));
}
