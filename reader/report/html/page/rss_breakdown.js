// The RSS breakdown at the start and at the end of the chosen range.
import {fill, html, part} from './dom.js';
import {timeText} from './format.js';
import {amountLabel, changeLabel} from './labels.js';

/** @param {import('./sums.js').Sums} sums */
export function showBreakdown({source, span}) {
  const {times, parts, notes} = source.breakdown;
  // An RSS sample stays valid until the next one.
  const [first, last] = [span.from, span.to].map((step) =>
    Math.max(times.filter((time) => time <= source.steps[step]).length - 1, 0));
  part('breakdown-card').hidden = times.length < 2;
  if (times.length < 2) return;
  const rows = parts.map(({title, bytes}) => ({title, before: bytes[first], after: bytes[last]}));
  const widest = Math.max(...rows.map(({before, after}) => Math.abs(after - before)), 1);
  /** @type {(row: typeof rows[0]) => Element} */
  const line = ({title, before, after}) => html('tr', {}, html('th', {scope: 'row'}, title),
    html('td', {}, amountLabel('leaked', before)), html('td', {}, amountLabel('leaked', after)),
    html('td', {}, changeLabel('leaked', after - before)),
    html('td', {}, html('i', {class: after < before ? 'less' : 'more',
      style: `width: ${100 * Math.abs(after - before) / widest}%`})));
  const total = /** @type {typeof rows[0]} */ (rows.pop());
  fill(part('breakdown'),
    html('thead', {}, html('tr', {}, html('th', {class: 'part'}, 'Held by'),
      ...[first, last].map((at) => html('th', {}, `at ${timeText(source, times[at])}`)),
      html('th', {}, 'Change'), html('th', {class: 'name'}))),
    html('tbody', {}, ...rows.filter(({before, after}) => before || after).map(line)), html('tfoot', {}, line(total)));
  fill(part('breakdown-notes'), notes.join(' '));
}
