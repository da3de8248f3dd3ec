// A snapshot's arenas, and their free chunks by size.
import {fill, html, part} from './dom.js';
import {bytesText, shareText} from './format.js';
import {amountLabel} from './labels.js';

/** @typedef {import('./data.js').Snapshot} Snapshot */

/**
 * @param {string} id
 * @param {string[]} titles
 * @param {import('./dom.js').Child[][]} rows each starts with its name
 */
function fillTable(id, [title, ...titles], rows) {
  part(id).hidden = !rows.length;
  fill(part(id),
    html('thead', {}, html('tr', {}, html('th', {class: 'name'}, title), ...titles.map((text) => html('th', {}, text)))),
    html('tbody', {}, ...rows.map(([name, ...figures]) =>
      html('tr', {}, html('th', {scope: 'row'}, name), ...figures.map((figure) => html('td', {}, figure))))));
}

/** @param {Snapshot} snapshot */
function arenaRows({arenas}) {
  const hasSeveralProcesses = arenas.some(({pid}) => pid !== arenas[0].pid);
  return arenas.filter(({size}) => size).map(({kind, number, pid, size, used, free, resident}) => [
    {main: 'main arena', threads: `arena ${number}`, mapped: 'blocks with mappings of their own',
      script: 'the runtime\'s own allocator'}[kind] +
      (hasSeveralProcesses ? `, in ${pid}` : ''),
    ...[size, used, free].map((bytes) => amountLabel('leaked', bytes)), shareText(free, size),
    resident === undefined ? 'unknown' : amountLabel('leaked', resident)]);
}

/** @param {Snapshot} snapshot */
function freeSizeRows({freeByClass}) {
  const CLASSES_PER_ROW = 4;
  const rows = [];
  for (let first = 1; first + CLASSES_PER_ROW < freeByClass.length; first += CLASSES_PER_ROW) {
    const total = (/** @type {'blocks' | 'bytes'} */ key) =>
      freeByClass.slice(first, first + CLASSES_PER_ROW).reduce((sum, amount) => sum + amount[key], 0);
    if (total('blocks')) {
      rows.push([`under ${bytesText(2 ** (first + CLASSES_PER_ROW - 1))}`, amountLabel('allocations', total('blocks')),
        amountLabel('leaked', total('bytes'))]);
    }
  }
  return rows;
}

/** @param {import('./data.js').Source} source */
export function showSnapshot({snapshot}) {
  part('free-card').hidden = !snapshot;
  if (!snapshot) return;
  fillTable('arenas', ['Arena', 'Size', 'Used', 'Free', 'Free share', 'Resident'], arenaRows(snapshot));
  fillTable('free-sizes', ['Free by size', 'Chunks', 'Free'], freeSizeRows(snapshot));
  fill(part('free-notes'), `${bytesText(snapshot.otherBytes)} more is anonymous memory outside the heap.`);
}
