// The flame graph. Its canvas is only as large as the part in sight, however deep the stacks are.
import {KINDS, OTHER, placeOf} from './data.js';
import {fill, hideTip, html, part, showTip} from './dom.js';
import {byFunction, layOut, search, searchHolders} from './flame_layout.js';
import {amountText, changeText, costWords, exactText, shareText, whereText} from './format.js';
import {holderSums, stepPlace} from './holder_sums.js';
import {amountLabel, shownName} from './labels.js';
import {change, state} from './state.js';
import {weigh} from './sums.js';

/** @typedef {import('./flame_layout.js').Box} Box */
/** @typedef {import('./sums.js').Sums} Sums */

const FLAME = {row: 19, fewestRows: 6, mostRows: 24, padding: 5, narrowest: 0.7};

const flame = {
  sums: /** @type {Sums} */ ({}),
  tree: /** @type {{nodes: {parent: number[]}}} */ ({}),
  placeOfNode: /** @type {(node: number) => import('./data.js').Place} */ ({}),
  isByHolder: false,
  weights: /** @type {import('./sums.js').Weights} */ ({}),
  rows: /** @type {Box[][]} */ ([]),
  zoomed: 0,
  found: /** @type {ReturnType<typeof search> | null} */ (null),
  pointed: /** @type {Box | undefined} */ (undefined), // by the pointer or the keys
  mouse: /** @type {MouseEvent | null} */ (null), // its last move, unless the keys have been used since
  arrangement: '',
};

/** @param {number} node */
function framePlace(node) {
  const place = flame.placeOfNode(node);
  return node ? place : {...place, name: 'all', bareName: 'all', kind: 'root'};
}

/** @param {number} depth */
function topOfRow(depth) {
  return (state.inverted ? depth : Math.max(flame.rows.length, FLAME.fewestRows) - 1 - depth) * FLAME.row;
}

/**
 * A hue for each kind of frame, varied by name. Against a base: red for more, blue for less.
 * @param {number} node
 * @param {boolean} isDark
 */
function frameColour(node, isDark) {
  const {name, kind} = framePlace(node);
  const {cost, base, size} = flame.weights;
  /** @type {(hue: number, saturation: number, strength: number) => string} */
  const tint = (hue, saturation, strength) =>
    `hsl(${hue} ${saturation * (isDark ? 0.8 : 1)}% ${isDark ? 19 + 19 * strength : 92 - 24 * strength}%)`;
  if (flame.found) return flame.found.marks.has(node) ? tint(305, 75, 0.85) : tint(160, 6, 0.1);
  if (flame.sums.source.hasBase) {
    const difference = (cost[node] - base[node]) / (size[node] || 1);
    return difference ? tint(difference > 0 ? 6 : 212, 85, 0.1 + 0.9 * Math.abs(difference)) : tint(160, 6, 0.1);
  }
  let hash = 7;
  for (let i = 0; i < Math.min(name.length, 64); i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193) >>> 0;
  const [hue, strength] = [(hash >>> 8 & 255) / 255, 0.4 + (hash >>> 16 & 255) / 255 * 0.4];
  if (kind === 'native') return tint(138 + 48 * hue, 46, strength);
  if (kind === 'script') return tint(30 + 16 * hue, 88, strength);
  return kind === 'group' ? tint(245 + 20 * hue, 62, strength * 0.7) : tint(160, 6, 0.3);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function fittedText(context, text, room) {
  const letters = Math.floor(room / context.measureText('m').width);
  return text.length <= letters ? text : letters > 2 ? `${text.slice(0, letters - 1)}…` : '';
}

function drawFlame() {
  const {clientWidth: width, clientHeight: height, scrollTop} = part('flame');
  const canvas = /** @type {HTMLCanvasElement} */ (part('flame-canvas'));
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  const style = getComputedStyle(canvas);
  const isDark = style.getPropertyValue('color-scheme') === 'dark';
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.height = `${height}px`;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `${style.fontSize} ${style.fontFamily}`;
  flame.rows.forEach((row, depth) => {
    const y = topOfRow(depth) - scrollTop;
    if (y < -FLAME.row || y > height) return;
    for (const box of row) {
      const [x, boxWidth] = [box.start * width, box.share * width];
      context.globalAlpha = box.share === 1 && box.node < flame.zoomed ? 0.55 : 1;
      context.fillStyle = frameColour(box.node, isDark);
      context.fillRect(x, y, boxWidth > 3 ? boxWidth - 1 : boxWidth * 0.8, FLAME.row - 1);
      context.fillStyle = context.strokeStyle = style.color;
      if (boxWidth > 28) {
        context.fillText(fittedText(context, shownName(framePlace(box.node)), boxWidth - 2 * FLAME.padding),
          x + FLAME.padding, y + 13);
      }
      if (box === flame.pointed) context.strokeRect(x + 0.5, y + 0.5, Math.max(boxWidth - 2, 1), FLAME.row - 2);
    }
  });
  part('flame').classList.toggle('more-above', scrollTop > 1);
  part('flame').classList.toggle('more-below', scrollTop + height < part('flame-rows').clientHeight - 1);
}

/**
 * @param {Box | undefined} box
 * @param {{clientX: number, clientY: number}} at
 */
function pointAtFrame(box, at) {
  if (box !== flame.pointed) {
    flame.pointed = box;
    drawFlame();
  }
  part('flame').classList.toggle('on-frame', Boolean(box));
  if (!box) return hideTip();
  const {cost, base} = flame.weights;
  const place = framePlace(box.node);
  const merged = `${flame.isByHolder ? 'Paths' : 'Stacks'} too small to be kept apart`;
  const {title} = flame.isByHolder && state.cost === 'leaked' ? {title: 'Held'} : costWords(flame.sums.source, state.cost);
  const difference = flame.sums.source.hasBase ? ` · ${changeText(state.cost, cost[box.node] - base[box.node])}` : '';
  return showTip(at, html('h3', {}, place.name),
    html('p', {}, html('b', {}, amountText(state.cost, cost[box.node])), ` ${title.toLowerCase()} · `,
      `${shareText(cost[box.node], cost[0])} of all${difference}`),
    html('p', {class: 'note'}, exactText(state.cost, cost[box.node])),
    html('p', {class: 'note'}, place.kind === 'other' ? merged : whereText({...place, line: 0}, true)));
}

/** @param {MouseEvent} event */
function boxUnder({clientX, clientY}) {
  const {left, top, width} = part('flame-canvas').getBoundingClientRect();
  const [x, y] = [(clientX - left) / width, clientY - top + part('flame').scrollTop];
  const row = flame.rows.find((boxes, depth) => y >= topOfRow(depth) && y < topOfRow(depth) + FLAME.row) || [];
  return row.find(({start, share}) => x >= start && x < start + share);
}

/** Frames move under a mouse that stands still, when the graph scrolls or changes. */
function pointByMouse() {
  if (flame.mouse) pointAtFrame(boxUnder(flame.mouse), flame.mouse);
}

/** @param {Box} box */
function pointByKeys(box) {
  flame.mouse = null;
  const element = part('flame');
  const y = topOfRow(box.depth);
  element.scrollTop = Math.min(Math.max(element.scrollTop, y + FLAME.row - element.clientHeight), y);
  const {left, top} = element.getBoundingClientRect();
  pointAtFrame(box, {clientX: left + box.start * element.clientWidth, clientY: top + y - element.scrollTop + FLAME.row / 2});
}

function zoomedBox() {
  return /** @type {Box[]} */ (flame.rows.find(([box]) => box.node === flame.zoomed))[0];
}

/** @param {KeyboardEvent} event */
function onFlameKey(event) {
  const {parent} = flame.tree.nodes;
  const box = flame.pointed || zoomedBox();
  const row = flame.rows[box.depth];
  const deeper = (flame.rows[box.depth + 1] || []).find(({node}) => parent[node] === box.node);
  const shallower = (flame.rows[box.depth - 1] || []).find(({node}) => node === parent[box.node]);
  /** @type {Record<string, Box | undefined>} */
  const targets = {
    ArrowLeft: row[row.indexOf(box) - 1],
    ArrowRight: row[row.indexOf(box) + 1],
    ArrowUp: state.inverted ? shallower : deeper,
    ArrowDown: state.inverted ? deeper : shallower,
  };
  if (event.altKey || !(event.key in targets || event.key === 'Enter' || event.key === 'Escape')) return;
  event.preventDefault();
  if (event.key in targets) return pointByKeys(targets[event.key] || box);
  change({zoom: event.key === 'Enter' ? box.node : 0});
  pointByKeys(zoomedBox());
}

export function listenToFlame() {
  const element = part('flame');
  element.addEventListener('scroll', () => {
    drawFlame();
    pointByMouse();
  });
  element.addEventListener('mousemove', (event) => {
    flame.mouse = event;
    pointByMouse();
  });
  for (const leaving of ['mouseleave', 'blur']) {
    element.addEventListener(leaving, () => {
      flame.mouse = null;
      pointAtFrame(undefined, {clientX: 0, clientY: 0});
    });
  }
  element.addEventListener('keydown', onFlameKey);
  element.addEventListener('click', (event) => {
    const box = boxUnder(event);
    // The first click of a double click has zoomed, and so put another frame under the second.
    if (box && event.detail < 2) change({zoom: box.node});
  });
  part('reset-zoom').addEventListener('click', () => change({zoom: 0}));
  part('by-stack').addEventListener('click', () => change({byHolder: false, zoom: 0}));
  part('by-holder').addEventListener('click', () => change({byHolder: true, zoom: 0, cost: holderSums(flame.sums).kind}));
  part('reverse').addEventListener('click', () => change({reverse: !state.reverse, zoom: 0}));
  part('inverted').addEventListener('click', () => change({inverted: !state.inverted}));
}

/**
 * Says why there is nothing to draw.
 * @returns {import('./dom.js').Child[]}
 */
function emptyFlameNote() {
  const {source, unknown, totals} = flame.sums;
  if (unknown.includes(state.cost)) return ['Lost blocks are found when recording ends, so let the range reach the end.'];
  return [`Nothing to show for “${costWords(source, state.cost).title}”. `, totals.peak > 0 && source.costs.includes('peak') &&
    html('button', {class: 'link', click: () => change({cost: 'peak'})}, 'Show what was held at the peak')];
}

function showFlameControls() {
  const {found, weights, sums, zoomed, isByHolder} = flame;
  const keys = sums.source.hasBase ? ['more', 'less'] : isByHolder ? [] :
    KINDS.filter((name, kind) => sums.source.locations.kind.includes(kind, OTHER + 1));
  part('flame-views').hidden = !sums.source.holders;
  part('by-stack').setAttribute('aria-pressed', String(!isByHolder));
  part('by-holder').setAttribute('aria-pressed', String(isByHolder));
  part('reverse').hidden = isByHolder;
  part('reverse').setAttribute('aria-pressed', String(state.reverse));
  part('inverted').setAttribute('aria-pressed', String(state.inverted));
  part('reset-zoom').hidden = !zoomed;
  fill(part('flame-key'), ...keys.length > 1 && !found ?
    keys.map((key) => html('span', {}, html('i', {class: `swatch key-${key}`}), key)) : []);
  fill(part('matched'), ...found && !sums.unknown.includes(state.cost) ? [
    `${found.isExact ? '' : 'at least '}${shareText(found.cost, weights.cost[0])} matched, `,
    amountLabel(state.cost, found.cost)] : []);
  fill(part('flame-empty'), ...weights.size[0] ? [] : emptyFlameNote());
}

/** @param {Sums} sums */
function chosenGraph(sums) {
  const {source} = sums;
  const {holders} = source;
  if (holders && state.byHolder && holderSums(sums).kind === state.cost) {
    const {weights} = holderSums(sums);
    return {isByHolder: true, tree: holders, weights, placeOfNode: (/** @type {number} */ node) => stepPlace(holders, node),
      found: state.search ? searchHolders(holders, weights, state.search) : null};
  }
  const shown = state.reverse ? source.up : source.down;
  const tree = byFunction(source)(shown);
  return {isByHolder: false, tree, weights: weigh(sums, tree, state.cost),
    placeOfNode: (/** @type {number} */ node) => placeOf(source, tree.nodes.location[node]),
    found: state.search ? search(sums, shown, state.cost, state.search) : null};
}

/** @param {Sums} sums */
export function showFlame(sums) {
  const element = part('flame');
  const graph = chosenGraph(sums);
  const zoomed = graph.weights.size[state.zoom] ? state.zoom : 0;
  const rows = layOut(graph.tree, graph.weights, zoomed, FLAME.narrowest / element.clientWidth);
  Object.assign(flame, graph, {sums, zoomed, rows, pointed: undefined});
  const rowCount = Math.max(rows.length, FLAME.fewestRows);
  part('flame-rows').style.height = `${rowCount * FLAME.row}px`;
  element.style.height = `${Math.min(rowCount, FLAME.mostRows) * FLAME.row}px`;

  const arrangement = [sums.source.name, graph.isByHolder, state.reverse, state.inverted, zoomed, rowCount].join();
  if (arrangement !== flame.arrangement) {
    // Deep stacks start with many frames in common, so the view starts shortly before the first fork.
    const fork = rows.findIndex((row) => row[0].share < 0.95);
    const y = topOfRow(Math.max(zoomed ? zoomedBox().depth - 2 : (fork < 0 ? rows.length : fork) - 6, 0));
    element.scrollTop = state.inverted ? y : y + FLAME.row - element.clientHeight;
    flame.arrangement = arrangement;
  }
  showFlameControls();
  drawFlame();
  pointByMouse();
}
