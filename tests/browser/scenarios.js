// What a reader does with a report. tests/e2e/test_html.py makes the traces, and asks for one of these on each.
// A line of input is the JSON [SCENARIO, PAGE, MEMREPORT-ARGUMENT...], and its answer the list of what went wrong.
'use strict';

const assert = require('node:assert/strict');
const {createInterface} = require('node:readline');
const {ReportPage, launchChromium} = require('./report_page.js');

/** @type {Record<string, (report: ReportPage, page: import('playwright-core').Page) => Promise<void>>} */
const scenarios = {};

const namesOf = (rows) => rows.map(({name}) => name);

scenarios.verdictAndDragging = async (report, page) => {
  const whole = await report.assertEqualsJson();
  for (const {name, trend} of await report.rows())
    assert.equal(trend, whole.sites.find(({site}) => site.function === name).trend);
  const growing = whole.sites.filter(({trend}) => trend === 'growing')
    .sort((a, b) => b.growth_bytes_per_s - a.growth_bytes_per_s);
  assert.equal(growing[0].site.function, 'steady_leak');
  assert.equal(await report.text('#growing .name >> nth=0'), 'steady_leak');
  assert.equal(await report.figure('#total-peak'), whole.totals.peak_bytes);
  assert.equal(await report.text('#caveats'), '');
  const assertAccountEquals = async ({account: {statements}}) => assert.deepEqual(
    await page.$$eval('#account tfoot data', (all) => all.slice(0, 2).map(({value}) => Number(value))),
    [statements[0].rss, statements[statements.length - 1].rss]);
  await assertAccountEquals(whole);

  for (const [from, to] of [[0.3, 0.7], [0, 0.5], [0.95, 0.4], [0.6, 1]]) {
    await report.drag(from, to);
    const json = await report.assertEqualsJson();
    const {totals} = json;
    await assertAccountEquals(json);
    assert.ok(totals.allocations < whole.totals.allocations);
    assert.equal(await report.figure('#cost-leaked'), totals.leaked_bytes);
    assert.equal(await report.figure('#total-leaked'), whole.totals.leaked_bytes);
    await page.press('#flame', 'Escape');
    assert.deepEqual(await report.pointedFrame(), {name: 'all', cost: totals.leaked_bytes});
    await page.click('#clear-range');
  }
  await page.goBack();
  assert.equal((await report.choices())[0], '--from');
};

scenarios.flameGraph = async (report, page) => {
  const under = (name) => (frames) => frames.includes(name);
  await page.click('#inverted');
  await page.click('#reverse');
  assert.deepEqual(await report.pointAt(0.4, 1), {name: 'by_many_paths', cost: 64000});
  assert.deepEqual(await report.pointAt(0.9, 1), {name: 'by_one_path', cost: 16000});
  await page.mouse.down();
  await page.mouse.up();
  assert.deepEqual(await report.pointAt(0.05, 2), {name: 'main', cost: 16000});
  await report.open(new URL(page.url()).hash);
  assert.equal((await report.pointAt(0.05, 1)).name, 'by_one_path');
  await page.click('#reset-zoom');
  assert.equal((await report.pointAt(0.05, 1)).name, 'by_many_paths');
  await page.click('#cost-allocations');
  assert.deepEqual(await report.pointAt(0.9, 1), {name: 'by_many_paths', cost: 64});
  await page.click('#cost-leaked');

  for (const direction of ['reverse', 'forward']) {
    // A stack counts once, however often it passes through a function.
    for (const [pattern, wanted] of [['TURN_RIGHT', under('turn_right')], ['one_p|^nothing$', under('by_one_path')],
      ['by_many(', () => false]]) {
      await page.fill('#search', pattern);
      assert.equal(await report.figure('#matched'), await report.foldedCost('leaked', wanted), `${pattern}, ${direction}`);
    }
    await page.click('#reverse');
  }
  await page.fill('#search', 'by_many');
  assert.match(await report.text('#matched'), /^80\.0% matched/);

  await page.click('.site:has-text("by_many_paths")');
  assert.deepEqual((await page.locator('.stack .name').allTextContents()).filter((name) => /^(by_|main|_start)/.test(name)),
    ['by_many_paths', 'main', '_start']);
  const callers = await page.$$eval('.callers > div > details > summary data', (all) => all.map(({value}) => Number(value)));
  assert.deepEqual(callers, [32000, 32000]);
  assert.equal(await report.figure('.callees'), 64000);
};

scenarios.keyboardAndTable = async (report, page) => {
  const keys = async (...names) => {
    for (const name of names) await page.keyboard.press(name);
  };
  const tabTo = async (id) => {
    for (let presses = 0; await page.evaluate(() => document.activeElement.id) !== id; presses++) {
      assert.ok(presses < 60, `Tab does not reach ${id}`);
      await keys('Tab');
    }
  };
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await background();
  await tabTo('theme');
  await keys('Enter');
  const dark = await background();
  assert.notEqual(dark, light);

  await tabTo('timeline');
  await keys('ArrowRight', 'ArrowRight', 'Shift+ArrowRight', 'Shift+PageDown', 'Shift+PageDown');
  assert.equal((await report.choices()).filter((word) => /^--(from|to)$/.test(word)).length, 2);
  await report.assertEqualsJson();
  await tabTo('cost-allocated');
  await keys('Space');
  await tabTo('flame');
  await keys('ArrowUp', 'ArrowUp', 'ArrowRight', 'Enter');
  const zoomed = await report.pointedFrame();
  assert.equal(zoomed.cost, await report.foldedCost('allocated', (frames) => frames[1] === zoomed.name));
  assert.ok(await page.isVisible('#reset-zoom'));

  await tabTo('sort-blocks');
  for (const sign of [-1, 1]) {
    await keys('Enter');
    const blocks = (await report.rows()).map((row) => row.blocks);
    assert.deepEqual(blocks, [...blocks].sort((a, b) => sign * (a - b)));
    assert.equal(blocks[0] > 0, sign < 0);
  }
  await tabTo(await page.getAttribute('.site button >> nth=1', 'id'));
  await keys('Enter', '/', 's', 'i');
  assert.equal(await page.inputValue('#search'), 'si');

  const [before, url] = [await report.text('main'), new URL(page.url())];
  assert.match(before, /Heaviest stack/);
  await report.open(url.hash);
  assert.equal(await report.text('main'), before);
  assert.equal(await background(), dark);
  await page.emulateMedia({colorScheme: 'dark'});
  await report.open('#cost=constructor&source=none&from=9e9&to=-1&zoom=1e9&site=0.5&sort=__proto__');
  assert.equal(await background(), dark);
  await report.assertEqualsJson();

  await page.fill('#filter', 'site_1$');
  assert.deepEqual(namesOf(await report.rows()), ['site_1']);
  await report.assertEqualsJson();
  await page.fill('#filter', '');
  await page.click('#show-more');
  assert.equal((await report.rows()).length, 40);
};

scenarios.hostileNames = async (report, page) => {
  const shown = '</script><img src=x onerror=alert(1)><!--"\\\\x0a\\x1b[2J\\xff\\xe2\\x80\\xae';
  assert.ok((await report.text('#command')).includes(shown));
  assert.ok((await page.title()).includes('</script><img'));
  assert.ok((await report.text('#caveats')).includes(shown));
  assert.equal(await report.text('#timeline .mark title'), shown);
  for (const source of await page.locator('#sources button').allTextContents()) {
    await page.getByRole('button', {name: source, exact: true}).and(page.locator('#sources button')).click();
    await report.settled();
    assert.ok(namesOf(await report.rows())[0].startsWith(shown));
    await page.click('.site >> nth=0');
    await page.click('text=Find in the flame graph');
    assert.equal(await report.figure('#matched'), (await report.rows())[0].leaked);
    await page.press('#flame', 'ArrowUp');
    await page.hover('#timeline');
    assert.ok((await report.text('#tip')).includes('</script><'));
    assert.equal(await page.locator('img').count(), 0);
  }

  await report.open();
  const long = 'Cache<std::basic_string<char, std::char_traits<char> >, std::vector<int> >::operator<<(int)';
  assert.ok((await page.locator('.site .name').allTextContents()).includes('Cache<…>::operator<<(int)'));
  await page.click('#whole-names');
  assert.ok((await page.locator('.site .name').allTextContents()).includes(long));
};

scenarios.everyKindOfData = async (report, page) => {
  assert.match(await report.text('#caveats'), /incomplete.*lacks 7 events/);
  assert.deepEqual(await page.locator('#timeline .mark text').allTextContents(), ['warm']);
  assert.ok((await report.assertEqualsJson(['peak'])).suppressed_bytes > 0);
  assert.ok(await report.figure('#total-unreachable') > 0);
  for (const range of [[0.1, 0.2], [0.5, 1], [0.2, 0.9]]) {
    await report.drag(...range);
    await report.assertEqualsJson();
  }
  const range = (await report.choices()).slice(0, 4);
  await page.click('#sources >> text=arena');
  await report.settled();
  assert.deepEqual(await report.choices(), [...range, '--source', 'arena']);
  await report.assertEqualsJson();
  assert.equal(await report.text('#flame-key'), 'nativescriptgroup');
  assert.equal(await page.locator('#cost-unreachable').count(), 0);
};

scenarios.mergedTraces = async (report) => {
  await report.assertEqualsJson();
  for (const range of [[0.15, 0.5], [0.3, 0.8]]) {
    await report.drag(...range);
    assert.match(await report.text('#cost-peak'), /≈/);
    await report.assertEqualsJson(['peak']);
  }
};

scenarios.difference = async (report, page) => {
  const json = await report.assertEqualsJson();
  assert.equal(await report.figure('#total .change'), json.totals.leaked_bytes - json.base_totals.leaked_bytes);
  assert.deepEqual((await report.rows()).map(({name, change}) => [name, change]),
    [['by_many_paths', 64000], ['by_one_path', -16000]]);
  await report.open('#reverse=1&inverted=1');
  const [grown, gone] = await page.$eval('#flame-canvas', (canvas) => {
    const {data} = canvas.getContext('2d').getImageData(0, 20, canvas.width, 1);
    return [0.5, 0.99].map((share) => 4 * Math.floor(share * canvas.width)).map((at) => data[at] - data[at + 2]);
  });
  assert.ok(grown > 30 && gone < -30, 'red for more, and blue for less');
};

scenarios.tooMuchToKeep = async (report, page) => {
  await report.assertEqualsJson(['peak']);
  assert.match(await report.text('#rest'), /^Other sites/);
  await report.drag(0.25, 0.7);
  const {totals} = await report.assertEqualsJson(['peak']);
  for (const direction of ['forward', 'reverse']) {
    await page.press('#flame', 'Escape');
    assert.equal((await report.pointedFrame()).cost, totals.leaked_bytes, direction);
    await page.fill('#search', 'turn_3_left');
    assert.match(await report.text('#matched'), /^at least/);
    assert.ok(await report.figure('#matched') <= await report.foldedCost('leaked', (frames) => frames.includes('turn_3_left')));
    await page.click('#reverse');
  }
  await page.click('.site >> nth=20');
  assert.equal((await page.locator('.stack .name').allTextContents()).pop(), 'main');
};

scenarios.snapshot = async (report, page) => {
  const {totals} = JSON.parse(await report.memreport('--format=json'));
  assert.equal(await report.figure('#total-leaked'), totals.leaked_bytes);
  assert.equal(await report.figure('#total-unreachable'), totals.unreachable_bytes);
  assert.ok(totals.unreachable_bytes > 0 && !await page.isVisible('#timeline'));
};

scenarios.sampled = async (report, page) => {
  const {totals} = JSON.parse(await report.memreport('--format=json'));
  assert.match(await report.text('#caveats'), /estimates/);
  assert.equal(await report.figure('#total-leaked'), totals.leaked_bytes);
  const error = Number(await page.getAttribute('#total-leaked .error', 'value'));
  assert.ok(error > 0 && Math.abs(error - totals.leaked_bytes_error) <= 1);
  assert.equal(await page.locator('#cost-temporary').count(), 0);
};

scenarios.nothing = async (report) => {
  assert.equal(await report.text('#headline'), 'Nothing was allocated');
  await report.drag(0.2, 0.8);
  assert.doesNotMatch(await report.text('main'), /NaN|undefined|Infinity/);
};

scenarios.cutOff = async (report) => {
  assert.match(await report.text('#caveats'), /cut off, copy it again/);
};

async function play(browser, [name, file, ...options]) {
  const page = await browser.newPage({viewport: {width: 1280, height: 1000}, offline: true});
  const report = new ReportPage(page, file, options);
  try {
    await report.open();
    await scenarios[name](report, page);
  } catch (failure) {
    report.problems.push(failure.stack);
  }
  await page.close();
  return report.problems;
}

async function main() {
  const browser = await launchChromium();
  for await (const line of createInterface({input: process.stdin}))
    console.log(JSON.stringify(await play(browser, JSON.parse(line))));
  await browser.close();
}

main();
