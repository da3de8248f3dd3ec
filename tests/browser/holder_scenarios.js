// What a reader does with the page's holders. tests/e2e/test_html.py makes the traces.
'use strict';

const assert = require('node:assert/strict');

const spell = (path) => path.map((step) => path.length > 1 && step.includes(' + ') ? `(${step})` : step)
  .join(' . ').replaceAll(' . [*]', ' [*]').replace('\x1b', '\\x1b');

/** Each holder that is shown has the JSON's figures, the first is the largest, and the rows add up to its total. */
async function assertHoldersEqualJson(report, page) {
  const {holders, totals} = await report.json('--by=holder');
  const [rows, rest, [total]] =
    [await report.rows('.holder'), await report.rows('#other-holders'), await report.rows('#all-holders')];
  const paths = await page.$$eval('.holder .path', (all) => all.map(({title}) => title));
  assert.equal(total.bytes, totals.leaked_bytes);
  assert.equal([...rows, ...rest].reduce((sum, {bytes}) => sum + bytes, 0), total.bytes);
  const weight = ({own, base_own: base}) => Math.abs(own.bytes - (base ? base.bytes : 0));
  rows.forEach((row, rank) => {
    if (paths[rank].endsWith('[other]')) return;
    const holder = holders.find(({path}) => spell(path) === paths[rank]);
    assert.deepEqual([row.bytes, row.blocks, row.held], [holder.own.bytes, holder.own.blocks, holder.held.bytes], paths[rank]);
    if (holder.base_own) assert.equal(row.change, holder.own.bytes - holder.base_own.bytes);
    if (!rank) assert.equal(weight(holder), holders.reduce((most, other) => Math.max(most, weight(other)), 0));
  });
  return paths;
}

/** The name and the bytes of each line of a pane. */
const linesOf = (page, pane) => page.$$eval(`${pane} .line`, (lines) => lines.map((line) =>
  [(line.querySelector('.name') || line.firstChild).textContent, Number(line.querySelector('data').value)]));

const focusedId = (page) => page.evaluate(() => document.activeElement.id);

exports.holdersAndSites = async (report, page) => {
  assert.equal(await report.text('#growing .held-by'), 'held by server . sessions [*] . history');
  await assertHoldersEqualJson(report, page);
  await page.click('#growing button');
  assert.deepEqual(await linesOf(page, '#sites .held-by'),
    [['server . sessions [*] . history', 18e6], ['server . sessions [*]', 6e6]]);
  await page.click('#sites .held-by .jump >> nth=1');
  assert.equal(await report.text('.holder.open .path'), 'server . sessions [*]');
  assert.equal(await focusedId(page), await page.getAttribute('.holder.open button', 'id'));
  assert.deepEqual(await linesOf(page, '.allocated-at'), [['remember', 6e6]]);

  await page.click('.holder:has-text("cache")');
  assert.deepEqual(await linesOf(page, '.allocated-at'), [['warm_up', 5e6], ['not recorded: older than the recording', 7e5]]);
  assert.equal(await page.locator('img').count(), 0);
  await page.press('.allocated-at .jump', 'Enter');
  assert.equal(await report.text('.site.open .name'), 'warm_up');
  assert.equal(await focusedId(page), await page.getAttribute('.site.open button', 'id'));
  assert.equal((await linesOf(page, '#sites .held-by')).reduce((sum, [, bytes]) => sum + bytes, 0), 5020000);
  await report.back();
  assert.equal(await report.text('.site.open .name'), 'remember');

  await page.click('#show-more-holders');
  await report.open(new URL(page.url()).hash);
  assert.equal((await assertHoldersEqualJson(report, page)).length, 23);
  assert.match(await report.text('.holder.open .path'), /^cache \. <\/script>/);
};

exports.holdersInRanges = async (report, page) => {
  await page.click('#inverted');
  await page.click('#by-holder');
  assert.deepEqual(await report.pointAt(0.1, 1), {name: 'server', cost: 24e6});
  assert.deepEqual(await report.pointAt(0.1, 4), {name: 'history', cost: 18e6});
  await page.fill('#search', '^sess');
  assert.equal(await report.figure('#matched'), 24e6);
  await page.click('.holder:has-text("cache")');
  await page.click('#holder-in-flame');
  assert.deepEqual(await report.pointAt(0.1, 1), {name: 'cache', cost: 57e5});
  await page.click('#reset-zoom');
  await page.click('.holder.open');
  for (const [from, to] of [[0.3, 0.7], [0, 0.5], [0.6, 1]]) {
    await report.drag(from, to);
    await assertHoldersEqualJson(report, page);
    assert.equal((await report.pointAt(0.1, 0)).cost, await report.figure('#all-holders'));
    await page.click('#clear-range');
  }
  await page.click('#cost-allocations');
  assert.equal((await report.pointAt(0.1, 1)).name, 'main');
  await page.click('#by-holder');
  assert.equal((await report.pointAt(0.1, 1)).name, 'server');
  await page.click('.site:has-text("remember")');
  await page.click('text=Find in the flame graph');
  assert.equal((await report.pointAt(0.1, 2)).name, 'remember');
};

exports.holdersOfADifference = async (report, page) => {
  await assertHoldersEqualJson(report, page);
  assert.equal(await report.figure('.holder .change'), 18e6);
};

exports.manyHolders = async (report, page) => {
  await report.open('#holderRows=20');
  assert.ok((await assertHoldersEqualJson(report, page)).some((path) => /^small_\d+ \. \[other\]$/.test(path)));
};

exports.openedByHolder = async (report, page) => {
  assert.equal((await assertHoldersEqualJson(report, page))[0], 'state . registry . users');
  assert.equal(await page.getAttribute('#scope + section', 'id'), 'holders-card');
  await page.click('#inverted');
  assert.equal((await report.pointAt(0.1, 1)).name, 'state');
  await page.click('.holder >> nth=0');
  await page.click('.allocated-at .jump >> nth=0');
  assert.equal((await linesOf(page, '#sites .held-by'))[0][0], 'state . registry . users');
  await page.click('#cost-unreachable');
  assert.equal((await report.pointAt(0.1, 1)).name, '[unreachable]');
  assert.equal(await report.figure('#all-holders'), (await report.json()).totals.unreachable_bytes);
};
