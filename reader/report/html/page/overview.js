// The top of the page: what was recorded, the warnings, the totals, and the sites that are growing.
import {fill, html, part} from './dom.js';
import {bytesText, clockText, costWords, countText, durationText, plural, shareText, timeText, wholeText} from './format.js';
import {holderSums, largestShares, pathLabel} from './holder_sums.js';
import {amountLabel, changeLabel, errorLabel, placeLabel, sparkline, trendLabel, unknownLabel} from './labels.js';
import {openSite} from './sites.js';
import {rangeToHighest} from './sums.js';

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

/** @param {import('./data.js').Facts['folders'][number]} folder */
function watchedText({started, duration}) {
  const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  return `watched from ${clockText(started)} to ${clockText(started + duration)} (${zone}) · ${durationText(duration)}`;
}

/**
 * @param {import('./data.js').Facts['filters']} filters
 * @param {import('./data.js').Source} source
 */
function filterText({olderThan, threads, focus, ignore}, source) {
  return [
    (source.window.from || source.window.to) && `only blocks allocated in ${wholeText(source)}`,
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
export function showHeading({traces, folders, filters, version}, source) {
  const TRACES_SHOWN = 4;
  const merged = traces.filter((trace) => !trace.isBase);
  const {service} = source;
  const subject = service ? `${folders[0].name}: ${merged[0].command}` : merged[0].command;
  document.title = `${subject.slice(0, 80)} · memattach`;
  fill(part('command'), subject);
  part('command').title = subject;
  const lines = [
    service ? `${watchedText(folders[0])} · ${countText(service.processes)} process${service.processes === 1 ? '' : 'es'}` :
      traceText(merged[0]),
    ...merged.slice(1, TRACES_SHOWN).map((trace) => `merged with ${trace.command} · ${traceText(trace)}`),
    ...merged.length > TRACES_SHOWN ? [`and with ${plural(merged.length - TRACES_SHOWN, 'more trace')}`] : [],
    ...traces.filter((trace) => trace.isBase).map((trace) => `compared with ${trace.command} · ${traceText(trace)}`),
    ...folders.filter(({isBase}) => isBase).map((folder) => `compared with ${folder.name} · ${watchedText(folder)}`),
    filterText(filters, source),
  ].filter(Boolean);
  fill(part('facts'), ...lines.map((line) => html('p', {title: line}, line)));
  fill(part('version'), `memreport ${version}`);
}

/**
 * @param {Sums} sums
 * @param {Cost} cost
 */
function totalNote({source, span, isWhole, totals, peakTime}, cost) {
  const seconds = (source.steps[span.to] - source.steps[span.from]) / 1e6 || 1;
  return {
    leaked: `in ${plural(totals.blocks, 'block')}` + (totals.suppressed ? `, ${bytesText(totals.suppressed)} suppressed` : ''),
    unreachable: `${shareText(totals.unreachable, totals.leaked)} of what ${source.snapshot ? 'is used' : 'leaked'}`,
    peak: `${source.clock ? 'at' : 'after'} ${timeText(source, peakTime)}` +
      (isWhole && source.peakIsExact ? '' : '; a lower bound'),
    allocated: `${bytesText(totals.allocated / seconds)}/s`,
    allocations: `${countText(totals.allocations / seconds)} a second`,
    temporary: `${shareText(totals.temporary, totals.allocations)} of allocations`,
  }[cost];
}

/**
 * @param {string} key
 * @param {{title: string, meaning: string}} words
 * @param {import('./dom.js').Child[]} figures
 * @param {string} note
 */
function tile(key, {title, meaning}, figures, note) {
  return html('div', {id: `total-${key}`}, html('dt', {title: meaning}, title), html('dd', {}, ...figures),
    html('dd', {class: 'note'}, note));
}

/**
 * @param {Sums} sums
 * @param {Cost} cost
 */
function totalTile(sums, cost) {
  const {source, totals, baseTotals} = sums;
  const words = costWords(source, cost);
  if (sums.unknown.includes(cost)) return tile(cost, words, [unknownLabel()], 'until the recording ends');
  return tile(cost, words, [amountLabel(cost, totals[cost]), errorLabel(source, totals, cost),
    source.hasBase && html('span', {class: 'difference'}, changeLabel(cost, totals[cost] - baseTotals[cost]),
      errorLabel(source, totals, cost, baseTotals))], totalNote(sums, cost));
}

/** @param {Sums} sums of the chosen range */
export function showTotals(sums) {
  const {costs, snapshot} = sums.source;
  fill(part('totals'), ...costs.map((cost) => totalTile(sums, cost)), ...snapshot ? [
    tile('free', {title: 'Free', meaning: 'Kept by malloc, and not in use'}, [amountLabel('leaked', snapshot.free.bytes)],
      `in ${plural(snapshot.free.blocks, 'chunk')} that malloc keeps`)] : []);
}

/**
 * @param {Sums} sums
 * @param {Sums['sites']} growing
 * @returns {[string, string]} a class and a sentence
 */
function headline({source, totals, sites}, growing) {
  const growth = bytesText(growing.reduce((sum, {site}) => sum + site.growth, 0));
  if (growing.length === 1) return ['bad', `One site is growing, by ${growth}/s`];
  if (growing.length) return ['bad', `${countText(growing.length)} sites are growing, by ${growth}/s together`];
  if (source.snapshot && totals.unreachable) return ['bad', `Nothing leads to ${bytesText(totals.unreachable)} of what is used`];
  if (source.snapshot) return ['unsure', 'A snapshot shows what is used, not what is growing'];
  if (source.showsFragmentation) return ['bad', 'No site is growing, but the RSS is'];
  if (!totals.allocations) return ['unsure', 'Nothing was allocated'];
  if (sites.some(({site}) => site.recordFor && !site.replacesOlder)) return ['unsure', 'No site is growing for certain'];
  if (source.findings.length) return ['unsure', 'No site is growing, but memory has grown elsewhere'];
  return source.canTellGrowth ? ['good', 'No site is growing'] : ['unsure', 'Too short a time to tell what is growing'];
}

/**
 * Says where memory grows that no site shows.
 * @param {import('./data.js').Source} source
 * @param {boolean} isHeadline whether the first finding is the page's headline
 */
function findingLines(source, isHeadline) {
  return source.findings.map(({headline: sentence, advice, location}, index) => html('p', {class: 'finding'},
    (index > 0 || !isHeadline) && html('b', {}, `${sentence}. `),
    ...location === undefined ? [] : ['Mapped at ', placeLabel(source, location), '. '], advice));
}

/**
 * Says what a longer recording would settle.
 * @param {Sums} sums
 */
function recordingAdvice({sites}) {
  return [false, true].map((replacesOlder) => {
    const times = sites.filter(({site}) => site.recordFor && site.replacesOlder === replacesOlder)
      .map(({site}) => site.recordFor);
    const [count, time] = [plural(times.length, 'site'), durationText(Math.max(0, ...times))];
    return times.length > 0 && html('p', {class: 'note'}, replacesOlder ?
      `New blocks replace older ones at ${count}, as in a full cache. To see that level off, record for ${time}.` :
      `This is too short a time to tell about ${count}. Record for ${time} or more.`);
  });
}

/**
 * @param {Sums} sums
 * @param {number} site
 */
function heldByLabel(sums, site) {
  const {holders, service} = sums.source;
  if (!holders) return false;
  const [largest] = largestShares(holderSums(sums, 'leaked').nodesOfSite, site);
  return Boolean(largest) && html('span', {class: 'library held-by'}, 'held by ',
    holders.nodes.name[largest[0]] === '[unreachable]' ? 'nothing' : pathLabel(holders, largest[0]),
    Boolean(service && service.isApproximate) && '(approximate)');
}

/**
 * A site that was freed before the end opens in the range that ends at its highest, where its blocks still show.
 * @param {Sums} sums
 * @param {Sums['sites'][number]} row
 */
function growingLine(sums, {site, costs}) {
  const {source, span} = sums;
  const wasFreed = costs.leaked < site.grewTo / 2;
  const click = () => openSite(site.node, wasFreed ? {cost: 'leaked', ...rangeToHighest(source, site)} : {});
  return html('button', {click}, sparkline(source, site, span), trendLabel(site),
    html('span', {}, placeLabel(source, site.location),
      site.innerLine !== site.location && html('span', {class: 'library'}, 'in', placeLabel(source, site.innerLine)),
      costs.leaked >= site.grewTo / 8 && heldByLabel(sums, site.node)),
    html('span', {class: 'held'}, ...wasFreed ? ['grew to ', amountLabel('leaked', site.grewTo), ', then freed'] :
      [amountLabel('leaked', costs.leaked), ` in ${plural(costs.blocks, 'block')}`]));
}

/**
 * @param {Sums} sums of the whole report
 * @param {boolean} hasRange whether the rest of the page shows less than that
 */
export function showOverview(sums, hasRange) {
  const GROWING_SHOWN = 3;
  const {source} = sums;
  const growing = sums.sites.filter(({site}) => site.growth).sort((a, b) => b.site.growth - a.site.growth);
  const isUnseen = source.findings.some(({growth}) => growth > (growing.length ? growing[0].site.growth : 0));
  const [mood, sentence] = isUnseen ? ['bad', source.findings[0].headline] : headline(sums, growing);
  fill(part('caveats'), ...source.caveats.map((text) => html('p', {}, html('b', {}, 'Note: '), `${text}.`)));
  part('headline').className = mood;
  fill(part('headline'), sentence, hasRange && html('span', {class: 'note'}, ` over ${wholeText(source)}`));
  fill(part('advice'), ...findingLines(source, isUnseen), ...recordingAdvice(sums),
    source.showsFragmentation && html('p', {class: 'note'},
      'Most of the RSS’s growth is memory that the allocator keeps beyond the live blocks: fragmentation, not a leak. ' +
      'With glibc, try fewer arenas (MALLOC_ARENA_MAX=2), or call malloc_trim(0) after a burst of frees.'));
  fill(part('growing'), ...growing.slice(0, GROWING_SHOWN).map((row) => growingLine(sums, row)),
    growing.length > GROWING_SHOWN && html('button', {
      class: 'link', click: () => openSite(growing[GROWING_SHOWN].site.node, {sort: 'trend', ascending: false}),
    }, `and ${countText(growing.length - GROWING_SHOWN)} more`));
}
