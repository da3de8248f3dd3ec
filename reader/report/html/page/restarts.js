// The list of a service's restarts and unwatched times, under the timeline.
import {fill, html, part} from './dom.js';
import {countText, durationText, timeText} from './format.js';
import {placeLabel} from './labels.js';

/** @typedef {import('./data.js').Source} Source */

/**
 * @param {Source} source
 * @param {import('./data.js').Service['restarts'][number]} restart
 */
function restartLine(source, {time, cause, details, isKill, location}) {
  return {time, rank: isKill ? 0 : 2, line: html('p', {class: isKill ? 'restart kill' : 'restart'},
    html('time', {}, timeText(source, time)), html('b', {}, cause),
    html('span', {}, details, ...location === undefined ? [] : ['; it grew at ', placeLabel(source, location)]))};
}

/**
 * @param {Source} source
 * @param {import('./data.js').Service['gaps'][number]} gap
 */
function gapLine(source, {from, to}) {
  return {time: from, rank: 1, line: html('p', {class: 'restart'}, html('time', {}, timeText(source, from)), html('b', {}, 'gap'),
    html('span', {}, `unwatched for ${durationText(to - from)}, until ${timeText(source, to)}`))};
}

/** @param {Source} source */
export function showRestarts(source) {
  const SHOWN = 6;
  const {service} = source;
  part('restarts').hidden = !service;
  if (!service) return;
  const events = [...service.restarts.map((restart) => restartLine(source, restart)),
    ...service.gaps.filter(({isUnwatched}) => isUnwatched).map((gap) => gapLine(source, gap))]
    .sort((a, b) => a.rank - b.rank || b.time - a.time);
  const inOrder = (/** @type {typeof events} */ some) => some.sort((a, b) => a.time - b.time).map(({line}) => line);
  fill(part('restarts'), html('p', {}, html('b', {}, 'Restarts: '), service.summary), ...inOrder(events.slice(0, SHOWN)),
    events.length > SHOWN && html('details', {}, html('summary', {class: 'link'}, `${countText(events.length - SHOWN)} more`),
      ...inOrder(events.slice(SHOWN))));
}
