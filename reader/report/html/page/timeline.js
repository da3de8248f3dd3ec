// Live bytes over time, stacked by the largest sites, above the RSS. Dragging on it chooses the range.
import {placeOf, memoize} from './data.js';
import {fill, hideTip, html, part, showTip, svg} from './dom.js';
import {bytesText, clockText, durationText, timeText, whereText} from './format.js';
import {colourClass, leadingSites, shownName} from './labels.js';
import {openSite} from './sites.js';
import {change, state} from './state.js';
import {curveOf, wholeSpan} from './sums.js';

/** @typedef {import('./data.js').Source} Source */
/** @typedef {import('./sums.js').Span} Span */

const PLOT = {left: 66, right: 12, top: 24, liveBottom: 184, rssTop: 202, bottom: 242, height: 264};

/** `anchor` is the step that a range is being extended from, or -1. */
const timeline = {source: /** @type {Source} */ ({}), width: 0, cursor: 0, anchor: -1, pressedAt: NaN};

/**
 * @param {number[]} times ascending
 * @param {number} time
 */
function nearestIndex(times, time) {
  const after = times.findIndex((other) => other >= time);
  if (after <= 0) return after < 0 ? times.length - 1 : 0;
  return time - times[after - 1] < times[after] - time ? after - 1 : after;
}

/**
 * Returns the steps that the state's range comes closest to.
 * @param {Source} source
 * @returns {Span}
 */
export function chosenSpan(source) {
  const whole = wholeSpan(source);
  const from = nearestIndex(source.steps, state.from * 1e6);
  const to = state.to ? nearestIndex(source.steps, state.to * 1e6) : whole.to;
  return from < to ? {from, to} : whole;
}

/**
 * @param {number} first a step
 * @param {number} second
 * @param {string} gesture
 */
function chooseSteps(first, second, gesture = '') {
  const {steps} = timeline.source;
  const [from, to] = first === second ? [0, steps.length - 1] : [Math.min(first, second), Math.max(first, second)];
  change({from: from && steps[from] / 1e6, to: to === steps.length - 1 ? 0 : steps[to] / 1e6}, gesture);
}

/** Returns the stacked areas from the bottom up. `top` includes the areas below. */
const layersOf = memoize((/** @type {Source} */ source) => {
  const span = wholeSpan(source);
  let below = new Float64Array(source.steps.length);
  const layers = leadingSites(source).map((site) => {
    const own = curveOf(source, site.stackSets, span);
    below = below.map((bytes, step) => bytes + own[step]);
    return {site: /** @type {typeof site | null} */ (site), colour: colourClass(source, site), own, top: below};
  });
  const top = curveOf(source, source.up.stackSets.node.keys(), span);
  const own = top.map((bytes, step) => bytes - below[step]);
  return own.some(Boolean) || !layers.length ? [...layers, {site: null, colour: 'series-rest', own, top}] : layers;
});

/** @param {number} time */
function xOfTime(time) {
  const {steps} = timeline.source;
  const share = (time - steps[0]) / (steps[steps.length - 1] - steps[0] || 1);
  return PLOT.left + Math.min(Math.max(share, 0), 1) * (timeline.width - PLOT.left - PLOT.right);
}

/** @param {number} clientX */
function stepAt(clientX) {
  const xs = timeline.source.steps.map(xOfTime);
  const x = clientX - part('timeline').getBoundingClientRect().left;
  // Either end may have steps that are too short to see.
  return x < xs[0] + 3 ? 0 : x > xs[xs.length - 1] - 3 ? xs.length - 1 : nearestIndex(xs, x);
}

/**
 * @param {number} most bytes
 * @param {number} parts
 */
function roundBytesStep(most, parts) {
  const unit = 1024 ** Math.max(Math.floor(Math.log(most / parts) / Math.log(1024)), 0);
  return unit * ([1, 2, 4, 5, 10, 20, 25, 50, 100, 200, 256, 512].find((n) => n * unit * parts >= most) || 1024);
}

/**
 * Returns the scale and the grid lines of one of the two charts.
 * @param {number} most
 * @param {number} top
 * @param {number} bottom
 * @param {number} parts
 */
function lane(most, top, bottom, parts) {
  const scale = Math.max(most, parts) * 1.04;
  const y = (/** @type {number} */ bytes) => bottom - bytes / scale * (bottom - top);
  const grid = svg('g', {class: 'grid'});
  for (let bytes = 0; bytes <= scale; bytes += roundBytesStep(scale, parts)) {
    grid.append(svg('line', {x1: PLOT.left, x2: timeline.width - PLOT.right, y1: y(bytes), y2: y(bytes)}),
      svg('text', {x: PLOT.left - 8, y: y(bytes) + 4, 'text-anchor': 'end'},
        bytes ? bytesText(bytes).replace(/\.0+ /, ' ') : '0'));
  }
  /** @type {(times: number[], values: ArrayLike<number>) => string[]} */
  const points = (times, values) => times.map((time, i) => `${xOfTime(time).toFixed(1)},${y(values[i]).toFixed(1)}`);
  /** @type {(times: number[], values: ArrayLike<number>, name: string) => Element} */
  const curve = (times, values, name) => svg('g', {class: name},
    svg('polygon', {points: [`${xOfTime(times[0])},${bottom}`, ...points(times, values),
      `${xOfTime(times[times.length - 1])},${bottom}`].join(' ')}),
    svg('polyline', {points: points(times, values).join(' ')}));
  return {y, grid, points, curve};
}

/**
 * Returns round times of the local clock, each with its label. The first, and each day's first, has the date.
 * @param {number} start
 * @param {number} end
 * @param {number} interval at least a second
 * @returns {[number, string][]}
 */
function clockTicks(start, end, interval) {
  const DAY = 86400e6;
  const {clock} = timeline.source;
  const first = new Date((clock + start) / 1000);
  const midnight = new Date(first.getFullYear(), first.getMonth(), first.getDate());
  const ticks = /** @type {[number, string][]} */ ([]);
  let shownDay = '';
  // Date counts in local time, so the ticks stay round when the clocks change.
  for (let count = Math.max(Math.floor(((first.getTime() - midnight.getTime()) * 1000 - 3600e6) / interval), 0); ; count++) {
    const date = new Date(first.getFullYear(), first.getMonth(), first.getDate(), 0, 0, count * interval / 1e6);
    const time = date.getTime() * 1000 - clock;
    if (!(time <= end)) return ticks;
    if (time < start || ticks.some(([other]) => other === time)) continue;
    const day = date.toLocaleDateString('en-US', {month: 'short', day: 'numeric'});
    const hour = clockText(clock + time).slice(11, interval < 60e6 ? 19 : 16);
    ticks.push([time, interval >= DAY ? day : day === shownDay ? hour : `${day} ${hour}`]);
    shownDay = day;
  }
}

/**
 * @param {number} start
 * @param {number} end
 * @param {number} interval
 * @returns {[number, string][]}
 */
function elapsedTicks(start, end, interval) {
  const ticks = /** @type {[number, string][]} */ ([]);
  for (let time = Math.ceil(start / interval) * interval; time <= end; time += interval) {
    const text = interval < 1e5 ? `${time / 1000} ms` : durationText(time).replace(/\.0 s$/, ' s').replace(/ 0 \w+$/, '');
    ticks.push([time, time ? text : '0']);
  }
  return ticks;
}

function timeAxis() {
  const {steps, clock} = timeline.source;
  const [start, end] = [steps[0], steps[steps.length - 1]];
  const least = (end - start) / Math.max((timeline.width - PLOT.left) / 110, 1);
  const intervals = [1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800,
    3600, 7200, 21600, 43200].map((seconds) => Math.round(seconds * 1e6));
  const interval = intervals.find((other) => other >= least) || Math.ceil(least / 86400e6) * 86400e6;
  const axis = svg('g', {class: 'grid'});
  for (const [time, text] of clock ? clockTicks(start, end, Math.max(interval, 1e6)) : elapsedTicks(start, end, interval)) {
    const x = xOfTime(time);
    axis.append(svg('line', {x1: x, x2: x, y1: PLOT.bottom, y2: PLOT.bottom + 4}),
      svg('text', {x, y: PLOT.bottom + 17, 'text-anchor': x > timeline.width - 40 ? 'end' : 'middle'}, text));
  }
  return axis;
}

/** Each mark shows as much of its name as fits before the next mark. */
function markLines() {
  const LETTER_WIDTH = 6.7;
  const {marks} = timeline.source;
  const xs = [...marks.map(({time}) => xOfTime(time)), timeline.width];
  return marks.map(({name}, i) => {
    const room = Math.floor((xs[i + 1] - xs[i] - 10) / LETTER_WIDTH);
    return xs[i + 1] - xs[i] >= 1 && svg('g', {class: 'mark'}, svg('title', {}, name),
      svg('line', {x1: xs[i], x2: xs[i], y1: 4, y2: PLOT.bottom}),
      svg('text', {x: xs[i] + 5, y: 14}, name.length <= room ? name : room > 2 ? `${name.slice(0, room - 1)}…` : ''));
  }).filter(Boolean);
}

/**
 * @param {Source} source
 * @returns {Pick<import('./data.js').Service, 'restarts' | 'gaps'>}
 */
function historyOf({service}) {
  return service || {restarts: [], gaps: []};
}

/** Covers the times without a recording, across which the curves would be drawn. */
function gapAreas() {
  const WORD_WIDTH = 76;
  return historyOf(timeline.source).gaps.map(({from, to, isUnwatched, isEmpty}) => {
    const [x, width] = [xOfTime(from), xOfTime(to) - xOfTime(from)];
    const title = `${isUnwatched ? 'unwatched' : 'no process recorded'} for ${durationText(to - from)}`;
    return (isUnwatched || (isEmpty && width >= 1)) &&
      svg('g', {class: isUnwatched ? 'gap unwatched' : 'gap', opacity: isEmpty ? 1 : 0.5}, svg('title', {}, title),
      svg('rect', {x, y: PLOT.top - 4, width: Math.max(width, 2), height: PLOT.bottom - PLOT.top + 4}),
      isUnwatched && width > WORD_WIDTH &&
        svg('text', {x: x + width / 2, y: PLOT.top + 14, 'text-anchor': 'middle'}, 'unwatched'));
  }).filter(Boolean);
}

/** Kills come first and the latest first, in taking a place and the room for a label. */
function restartLines() {
  const LETTER_WIDTH = 6.7;
  const restarts = [...historyOf(timeline.source).restarts]
    .sort((a, b) => Number(b.isKill) - Number(a.isKill) || b.time - a.time);
  const [drawn, labelled] = [new Set(), /** @type {number[][]} */ ([])];
  return restarts.map(({time, cause, details, isKill}) => {
    const x = Math.round(xOfTime(time));
    if (drawn.has(x)) return false;
    drawn.add(x);
    const name = cause.replace(/ \(.*/, '');
    const left = x - 5 - name.length * LETTER_WIDTH;
    const fits = left > 0 && labelled.every(([from, to]) => x < from || left > to);
    if (fits) labelled.push([left, x]);
    return svg('g', {class: isKill ? 'restart kill' : 'restart'}, svg('title', {}, `${cause}: ${details}`),
      svg('line', {x1: x, x2: x, y1: fits ? 4 : PLOT.top - 4, y2: PLOT.bottom}),
      fits && svg('text', {x: x - 5, y: 14, 'text-anchor': 'end'}, name));
  }).filter(Boolean);
}

function drawTimeline() {
  const {source, width} = timeline;
  const {steps, moments} = source;
  const layers = layersOf(source);
  const live = lane(Math.max(...moments.live, ...layers[layers.length - 1].top), PLOT.top, PLOT.liveBottom, 6);
  const rss = lane(Math.max(0, ...moments.rss), PLOT.rssTop, PLOT.bottom, 2);
  const areas = layers.map(({colour, own, top}) => svg('polygon', {class: `layer ${colour}`, points: [
    ...live.points(steps, top), ...live.points(steps, top.map((bytes, step) => bytes - own[step])).reverse()].join(' ')}));
  const hasMoments = moments.time.length > 0;
  fill(part('timeline'), svg('svg', {width, height: PLOT.height}, live.grid, rss.grid, timeAxis(),
    hasMoments && live.curve(moments.time, moments.live, 'total'), ...areas,
    hasMoments && rss.curve(moments.time, moments.rss, 'rss'), ...gapAreas(), ...restartLines(),
    svg('text', {class: 'lane', x: width - PLOT.right - 8, y: PLOT.bottom - 6, 'text-anchor': 'end'}, 'RSS'), ...markLines(),
    ...['before', 'after', 'chosen'].map((name) =>
      svg('rect', {id: `range-${name}`, y: PLOT.top - 4, height: PLOT.bottom - PLOT.top + 4})),
    svg('line', {id: 'time-cursor', y1: PLOT.top - 4, y2: PLOT.bottom})));
}

function showLegend() {
  const {source} = timeline;
  fill(part('timeline-title'), source.name === 'heap' ? 'Live heap' : source.name === 'all' ? 'Live bytes' :
    `Live bytes: ${source.name}`);
  fill(part('legend'), ...layersOf(source).map(({site, colour}) => {
    const swatch = html('i', {class: `swatch ${colour}`});
    if (!site) return html('span', {}, swatch, 'other sites');
    const place = placeOf(source, site.location);
    return html('button', {title: `${place.name}\n${whereText(place)}`, click: () => openSite(site.node, {})},
      swatch, html('span', {}, shownName(place)));
  }));
}

/** @param {Span} span */
function shadeOutside({from, to}) {
  const {steps} = timeline.source;
  const edges = [PLOT.left, xOfTime(steps[from]), xOfTime(steps[to]), timeline.width - PLOT.right];
  const isWhole = from === 0 && to === steps.length - 1;
  ['before', 'chosen', 'after'].forEach((name, i) => {
    part(`range-${name}`).setAttribute('x', String(edges[i]));
    part(`range-${name}`).setAttribute('width', String(isWhole ? 0 : Math.max(edges[i + 1] - edges[i], 0)));
  });
}

/**
 * @param {number} step
 * @param {number} clientY
 */
function moveTimeCursor(step, clientY) {
  const {source} = timeline;
  const time = source.steps[timeline.cursor = step];
  const layers = layersOf(source);
  const marks = [...historyOf(source).restarts.map((restart) => ({...restart, name: restart.cause})), ...source.marks];
  const markNames = marks.filter((mark) => nearestIndex(source.steps, mark.time) === step).map(({name}) => name);
  /** @type {(colour: string, name: string, bytes: number) => Element} */
  const row = (colour, name, bytes) => html('p', {class: 'row'}, html('i', {class: `swatch ${colour}`}),
    html('span', {}, name), html('b', {}, bytesText(bytes)));
  for (const end of ['x1', 'x2']) part('time-cursor').setAttribute(end, String(xOfTime(time)));
  showTip({clientX: part('timeline').getBoundingClientRect().left + xOfTime(time), clientY},
    html('h3', {}, [timeText(source, time), ...markNames.slice(0, 3)].join(' · ')),
    row('', 'live', layers[layers.length - 1].top[step]),
    ...layers.filter(({own}) => own[step]).reverse().map(({site, colour, own}) =>
      row(colour, site ? shownName(placeOf(source, site.location)) : 'other sites', own[step])),
    row('rss', 'RSS', source.moments.rss[nearestIndex(source.moments.time, time)] || 0));
}

/**
 * Returns the other end of the range if the pointer is on one of its edges, or else -1.
 * @param {number} clientX
 */
function oppositeEdge(clientX) {
  const {from, to} = chosenSpan(timeline.source);
  const x = clientX - part('timeline').getBoundingClientRect().left;
  const isAt = (/** @type {number} */ step) => Math.abs(xOfTime(timeline.source.steps[step]) - x) < 6;
  return !state.from && !state.to ? -1 : isAt(from) ? to : isAt(to) ? from : -1;
}

/** @param {PointerEvent} event */
function onTimelinePress({button, clientX, pointerId}) {
  if (button !== 0) return;
  part('timeline').setPointerCapture(pointerId);
  timeline.pressedAt = clientX;
  timeline.anchor = oppositeEdge(clientX) < 0 ? stepAt(clientX) : oppositeEdge(clientX);
}

/** @param {PointerEvent} event */
function onTimelineMove({clientX, clientY}) {
  const {anchor, pressedAt} = timeline;
  const step = stepAt(clientX);
  part('timeline').classList.toggle('on-edge', oppositeEdge(clientX) >= 0);
  moveTimeCursor(step, clientY);
  if (Math.abs(clientX - pressedAt) > 3) shadeOutside({from: Math.min(anchor, step), to: Math.max(anchor, step)});
}

/** @param {PointerEvent} event */
function onTimelineRelease({clientX}) {
  const {anchor, pressedAt, source} = timeline;
  if (Number.isNaN(pressedAt)) return;
  Object.assign(timeline, {anchor: -1, pressedAt: NaN});
  const step = stepAt(clientX);
  if (Math.abs(clientX - pressedAt) <= 3) return chooseSteps(0, 0);
  if (step !== anchor) return chooseSteps(anchor, step);
  // A drag within one step still chooses that step.
  const isBeyond = clientX - part('timeline').getBoundingClientRect().left > xOfTime(source.steps[step]);
  return chooseSteps(step, step === 0 || (isBeyond && step + 1 < source.steps.length) ? step + 1 : step - 1);
}

/** @param {KeyboardEvent} event */
function onTimelineKey(event) {
  const {cursor, source} = timeline;
  const last = source.steps.length - 1;
  const stride = Math.ceil(last / 10);
  /** @type {Record<string, number>} */
  const targets = {
    ArrowLeft: cursor - 1, ArrowRight: cursor + 1, PageUp: cursor - stride, PageDown: cursor + stride, Home: 0, End: last,
  };
  if (event.key === 'Escape') chooseSteps(0, 0);
  if (!(event.key in targets) || event.altKey) return;
  event.preventDefault();
  const target = Math.min(Math.max(targets[event.key], 0), last);
  if (!event.shiftKey || timeline.anchor < 0) timeline.anchor = event.shiftKey ? cursor : -1;
  if (event.shiftKey) chooseSteps(timeline.anchor, target, `extend from ${timeline.anchor}`);
  moveTimeCursor(target, part('timeline').getBoundingClientRect().top);
}

export function listenToTimeline() {
  const element = part('timeline');
  element.addEventListener('pointerdown', onTimelinePress);
  element.addEventListener('pointermove', onTimelineMove);
  element.addEventListener('pointerup', onTimelineRelease);
  element.addEventListener('pointercancel', () => {
    Object.assign(timeline, {anchor: -1, pressedAt: NaN});
    shadeOutside(chosenSpan(timeline.source));
  });
  element.addEventListener('keydown', onTimelineKey);
  element.addEventListener('pointerleave', hideTip);
  element.addEventListener('blur', hideTip);
}

/** @param {Source} source */
export function showTimeline(source) {
  const width = part('timeline').clientWidth;
  if (source !== timeline.source || width !== timeline.width) {
    Object.assign(timeline, {source, width, cursor: 0, anchor: -1});
    drawTimeline();
  }
  showLegend();
  shadeOutside(chosenSpan(source));
}
