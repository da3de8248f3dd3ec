// Labels, colours and sparklines that several sections of the page use.
import {placeOf, memoize} from './data.js';
import {html, svg} from './dom.js';
import {amountText, bytesText, changeText, durationText, exactText, isCount, shortName, whereText} from './format.js';
import {state} from './state.js';
import {curveOf, sitesOf, wholeSpan} from './sums.js';

/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./data.js').Cost} Cost */
/** @typedef {import('./sums.js').Site} Site */

/** The sites that have a colour of their own: the fastest growing, and those that ever held most. */
export const leadingSites = memoize((/** @type {Source} */ source) => {
  const [COLOURS, KEPT_FOR_GROWING] = [7, 3];
  const held = sitesOf(source).filter((site) => site.trend)
    .map((site) => ({site, most: Math.max(...curveOf(source, site.stackSets, wholeSpan(source)))}))
    .filter(({most}) => most > 0).sort((a, b) => b.most - a.most).map(({site}) => site);
  const growing = held.filter((site) => site.growth).sort((a, b) => b.growth - a.growth);
  return [...new Set([...growing.slice(0, KEPT_FOR_GROWING), ...held])].slice(0, COLOURS);
});

/**
 * @param {Source} source
 * @param {Site} site
 */
export function colourClass(source, site) {
  const index = leadingSites(source).indexOf(site);
  return index < 0 ? 'series-rest' : `series-${index}`;
}

/** @param {import('./data.js').Place} place */
export function shownName(place) {
  return state.wholeNames ? place.name : shortName(place);
}

/**
 * A function's name and its line.
 * @param {Source} source
 * @param {number} location
 */
export function placeLabel(source, location) {
  const place = placeOf(source, location);
  return html('span', {class: `place ${place.kind}`, title: `${place.name}\n${whereText(place, true)}`.trim()},
    html('span', {class: 'name'}, shownName({...place, name: place.bareName})), ' ',
    html('span', {class: 'where'}, whereText(place)));
}

/**
 * A rounded figure, with the exact one as its tooltip.
 * @param {Cost} cost
 * @param {number} amount
 */
export function amountLabel(cost, amount) {
  return html('data', {value: amount, title: exactText(cost, amount), class: amount ? '' : 'zero'},
    amountText(cost, amount));
}

/**
 * @param {Cost} cost
 * @param {number} difference
 */
export function changeLabel(cost, difference) {
  const direction = difference > 0 ? 'more' : difference < 0 ? 'less' : 'zero';
  return html('data', {value: difference, title: exactText(cost, difference), class: `change ${direction}`},
    difference ? changeText(cost, difference) : 'same');
}

/**
 * The square of a sampled figure's error, as in reader/report/report.c.
 * @param {number} interval
 * @param {import('./sums.js').Costs} costs
 * @param {Cost} cost
 */
function squaredError(interval, costs, cost) {
  const size = Math.max(2 ** costs.smallestClass / 2, 1);
  // A peak is the highest of many estimates, about one for each time that its blocks were replaced.
  const turnovers = cost === 'peak' ? Math.max(costs.allocated / (costs.peak || 1), 1) : 1;
  return interval && !isCount(cost) ? (4 + 2 * Math.log(turnovers)) * costs[cost] * size / Math.expm1(size / interval) : 0;
}

/**
 * The error of a figure, or of its difference from `base`. Returns false if it is exact.
 * @param {Source} source
 * @param {import('./sums.js').Costs} costs
 * @param {Cost} cost
 * @param {import('./sums.js').Costs} [base]
 */
export function errorLabel({sampleInterval, baseSampleInterval}, costs, cost, base) {
  const square = squaredError(sampleInterval, costs, cost) + (base ? squaredError(baseSampleInterval, base, cost) : 0);
  const error = Math.floor(Math.sqrt(square));
  return error > 0 && html('data', {value: error, class: 'note error', title: '19 in 20 estimates lie within this'},
    ` ± ${bytesText(error)}`);
}

/** Stands for a figure that is not known in the chosen range. */
export function unknownLabel() {
  return html('span', {class: 'unknown', title: 'Lost blocks are found when recording ends'}, 'unknown');
}

/** @param {Site} site */
export function trendLabel({trend, growth, replacesOlder, recordFor}) {
  if (recordFor) {
    return html('span', {class: 'trend', title: `To tell, record for ${durationText(recordFor)} or more`},
      replacesOlder ? 'replacing older' : 'too soon to tell');
  }
  return html('span', {class: `trend ${trend}`, title: trend}, growth ? `↗ ${bytesText(growth)}/s` : trend);
}

/**
 * A site's live bytes over the whole report, and in front, those that it allocated in the span.
 * @param {Source} source
 * @param {Site} site
 * @param {import('./sums.js').Span} span
 */
export function sparkline(source, site, span) {
  const [WIDTH, HEIGHT] = [120, 26];
  const {steps} = source;
  const whole = curveOf(source, site.stackSets, wholeSpan(source));
  const most = Math.max(...whole);
  const x = (/** @type {number} */ step) =>
    ((steps[step] - steps[0]) / (steps[steps.length - 1] - steps[0] || 1) * WIDTH).toFixed(1);
  /** @type {(curve: Float64Array, span: import('./sums.js').Span) => string} */
  const points = (curve, {from, to}) => Array.from(curve.subarray(from, to + 1),
    (bytes, i) => `${x(from + i)},${(HEIGHT - 1 - bytes / (most || 1) * (HEIGHT - 2)).toFixed(1)}`).join(' ');
  const inSpan = points(curveOf(source, site.stackSets, span), span);
  return svg('svg', {class: `spark ${colourClass(source, site)}`, viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: 'none', role: 'img'},
  svg('title', {}, `Live bytes, up to ${bytesText(most)}`),
  svg('polyline', {class: 'whole', points: points(whole, wholeSpan(source))}),
  svg('polygon', {points: `${x(span.from)},${HEIGHT} ${inSpan} ${x(span.to)},${HEIGHT}`}),
  svg('polyline', {points: inSpan}));
}
