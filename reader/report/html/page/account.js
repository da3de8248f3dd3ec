// Where the RSS went: what it consisted of at the range's start and at its end.
import {fill, html, part} from './dom.js';
import {durationText} from './format.js';
import {amountLabel, changeLabel} from './pieces.js';

/** @param {import('./sums.js').Sums} sums */
export function showAccount({source, span}) {
  const {times, holders, notes} = source.account;
  // A statement stands until the next.
  const [first, last] = [span.from, span.to].map((step) =>
    Math.max(times.filter((time) => time <= source.steps[step]).length - 1, 0));
  part('account-card').hidden = times.length < 2;
  if (times.length < 2) return;
  const rows = holders.map(({title, bytes}) => ({title, before: bytes[first], after: bytes[last]}));
  const widest = Math.max(...rows.map(({before, after}) => Math.abs(after - before)), 1);
  /** @type {(row: typeof rows[0]) => Element} */
  const line = ({title, before, after}) => html('tr', {}, html('th', {scope: 'row'}, title),
    html('td', {}, amountLabel('leaked', before)), html('td', {}, amountLabel('leaked', after)),
    html('td', {}, changeLabel('leaked', after - before)),
    html('td', {}, html('i', {class: after < before ? 'less' : 'more',
      style: `width: ${100 * Math.abs(after - before) / widest}%`})));
  const total = /** @type {typeof rows[0]} */ (rows.pop());
  fill(part('account'),
    html('thead', {}, html('tr', {}, html('th', {class: 'holder'}, 'Held by'),
      ...[first, last].map((at) => html('th', {}, `at ${durationText(times[at])}`)),
      html('th', {}, 'Change'), html('th', {class: 'name'}))),
    html('tbody', {}, ...rows.filter(({before, after}) => before || after).map(line)), html('tfoot', {}, line(total)));
  fill(part('account-notes'), notes.join(' '));
}
