// What a reader does with a report. tests/e2e/test_html.py makes the traces, and asks for one of these on each.
// A line of input is the JSON [SCENARIO, PAGE, MEMREPORT-ARGUMENT...], and its answer the list of what went wrong.
// The only argument is the browser's command.
'use strict';

const assert = require('node:assert/strict');
const {createInterface} = require('node:readline');
const {ReportPage, launchChromium, launchFirefox} = require('./report_page.js');

/** @type {Record<string, (report: ReportPage, page: import('playwright-core').Page) => Promise<void>>} */
const scenarios = {...require('./holder_scenarios.js'), ...require('./folder_scenarios.js')};

const namesOf = (rows) => rows.map(({name}) => name);

scenarios.overviewAndDragging = async (report, page) => {
  const whole = await report.assertEqualsJson();
  for (const {name, trend} of await report.rows()) {
    const site = whole.sites.find((other) => other.site.function === name);
    assert.match(trend, site.record_for_s ? /^To tell, record for/ : new RegExp(`^${site.trend}$`));
  }
  const growing = whole.sites.filter(({trend}) => trend === 'growing')
    .sort((a, b) => b.growth_bytes_per_s - a.growth_bytes_per_s);
  assert.equal(growing[0].site.function, 'steady_leak');
  assert.equal(await report.text('#growing .name >> nth=0'), 'steady_leak');
  assert.equal(await report.figure('#total-peak'), whole.totals.peak_bytes);
  assert.equal(await report.text('#caveats'), '');
  const assertBreakdownEquals = async ({account: {statements: samples}}) => assert.deepEqual(
    await page.$$eval('#breakdown tfoot data', (all) => all.slice(0, 2).map(({value}) => Number(value))),
    [samples[0].rss, samples[samples.length - 1].rss]);
  await assertBreakdownEquals(whole);

  for (const [from, to] of [[0.3, 0.7], [0, 0.5], [0.95, 0.4], [0.6, 1]]) {
    await report.drag(from, to);
    const json = await report.assertEqualsJson();
    const {totals} = json;
    await assertBreakdownEquals(json);
    assert.ok(totals.allocations < whole.totals.allocations);
    assert.equal(await report.figure('#cost-leaked'), totals.leaked_bytes);
    for (const [cost, key] of [['leaked', 'leaked_bytes'], ['peak', 'peak_bytes'], ['allocations', 'allocations']])
      assert.equal(await report.figure(`#total-${cost}`), totals[key], `the tile of ${cost}`);
    assert.match(await report.text('#headline'), /over the whole recording$/);
    await page.press('#flame', 'Escape');
    assert.deepEqual(await report.pointedFrame(), {name: 'all', cost: totals.leaked_bytes});
    await page.click('#clear-range');
  }
  await report.back();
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
    for (const [pattern, wanted] of [['turn_right', under('turn_right')], ['^by*one_p', under('by_one_path')],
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
  assert.equal(await page.evaluate(() => getComputedStyle(document.activeElement).outlineOffset), '1px');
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
  for (const figure of ['#total-unreachable dd >> nth=0', '#cost-unreachable', '#total .unreachable', '.site .unreachable'])
    assert.match(await report.text(figure), /unknown$/, 'the range ends before the scan');
  const range = (await report.choices()).slice(0, 4);
  await page.click('#sources >> text=arena');
  await report.settled();
  assert.deepEqual(await report.choices(), [...range, '--source', 'arena']);
  await report.assertEqualsJson();
  assert.equal(await report.text('#flame-key'), 'nativescriptgroup');
  assert.equal(await page.locator('#cost-unreachable').count(), 0);
};

/** Seeded random ranges, and those at both ends, have the figures of memreport's --from and --to. */
async function checkRandomRanges(report, page, leftOut) {
  const RANGES = 25;
  const {start_s: start, duration_s: length} = JSON.parse(await report.memreport('--format=json'));
  let seed = 1;
  const randomShare = () => (seed = seed * 48271 % 2147483647) / 2147483647;
  const shares = [[0, 0.02], [0, 0.99], [0.01, 1], [0.97, 1],
    ...Array.from({length: RANGES}, () => [randomShare(), randomShare()].sort((a, b) => a - b))];
  const ranges = new Set();
  let equalPeaks = 0;
  for (const [from, to] of shares) {
    await page.evaluate((fragment) => {
      history.pushState(null, '', fragment);
      dispatchEvent(new PopStateEvent('popstate'));
    }, `#from=${start + from * length}&to=${start + to * length}`);
    const range = (await report.choices()).join(' ');
    ranges.add(range);
    const {totals, base_totals: base} = await report.assertEqualsJson(leftOut)
      .catch((failure) => assert.fail(`in the range ${range}: ${failure.message}`));
    equalPeaks += await report.figure('#total-peak') === totals.peak_bytes;
    if (base) assert.equal(await report.figure('#total .change'), totals.leaked_bytes - base.leaked_bytes, range);
  }
  assert.ok(ranges.size > RANGES - 5);
  assert.ok(leftOut.includes('peak') || equalPeaks > RANGES / 2);
}

scenarios.wholeTrace = (report) => report.assertEqualsJson();

scenarios.anyRange = (report, page) => checkRandomRanges(report, page, []);

scenarios.anyRangeWithoutPeak = (report, page) => checkRandomRanges(report, page, ['peak']);

scenarios.mergedTraces = async (report) => {
  await report.assertEqualsJson();
  for (const range of [[0.15, 0.5], [0.3, 0.8]]) {
    await report.drag(...range);
    assert.match(await report.text('#cost-peak'), /≥/);
    await report.assertEqualsJson(['peak']);
  }
};

scenarios.recycledWorkers = async (report, page) => {
  await page.press('#timeline', 'End');
  assert.match(await report.text('#tip .row'), /^live977 KiB$/);
  await report.open('#from=0.3');
  assert.equal(await report.figure('#total-peak'), 1000000);
  assert.equal(await report.figure('#total-leaked'), (await report.json()).totals.leaked_bytes);
};

scenarios.difference = async (report, page) => {
  const json = await report.assertEqualsJson();
  assert.equal(await report.figure('#total .change'), json.totals.leaked_bytes - json.base_totals.leaked_bytes);
  assert.deepEqual((await report.rows()).map(({name, change}) => [name, change]),
    [['by_many_paths', 64000], ['by_one_path', -16000]]);
  assert.equal((await report.rows())[1].trend, 'only in base');
  await report.open('#reverse=1&inverted=1');
  const [grown, gone] = await page.$eval('#flame-canvas', (canvas) => {
    const {data} = canvas.getContext('2d').getImageData(0, 20, canvas.width, 1);
    return [0.5, 0.99].map((share) => 4 * Math.floor(share * canvas.width)).map((at) => data[at] - data[at + 2]);
  });
  assert.ok(grown > 30 && gone < -30, 'red for more, and blue for less');
};

scenarios.linesOfADifference = async (report, page) => {
  assert.deepEqual(await page.locator('.site .where').allTextContents(), ['server.c:10', 'server.c:20', 'server.c:31']);
  assert.deepEqual((await report.rows()).map(({change}) => change), [3000, -2000, 1000]);
  assert.deepEqual((await report.json()).sites.map(({site}) => site.line), [10, 20, 31]);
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
  await page.click('#clear-range');
  await page.click('.site >> nth=20');
  const stack = await page.locator('.stack .name').allTextContents();
  const {sites: [heaviest]} = await report.json('--focus', `^${stack[0]}$`);
  assert.deepEqual(stack, heaviest.stack.map((frame) => frame.function));
};

scenarios.snapshot = async (report, page) => {
  const {totals, ...snapshot} = await report.json();
  assert.equal(await report.figure('#total-leaked'), totals.leaked_bytes);
  assert.equal(await report.figure('#total-unreachable'), totals.unreachable_bytes);
  assert.ok(totals.unreachable_bytes > 0 && !await page.isVisible('#timeline'));
  assert.equal(await report.figure('#total-free'), snapshot.free.bytes);
  const figures = (table) => page.$$eval(`${table} tbody tr`, (rows) =>
    rows.map((row) => Array.from(row.querySelectorAll('data'), ({value}) => Number(value))));
  assert.deepEqual((await figures('#arenas')).map(([size, used]) => [size, used]),
    snapshot.arenas.filter((arena) => arena.system_bytes).map((arena) => [arena.system_bytes, arena.used_bytes]));
  assert.equal((await figures('#free-sizes')).reduce((sum, [, bytes]) => sum + bytes, 0), snapshot.free.bytes);
  await page.click('.site >> nth=0');
  await page.press('#flame', 'ArrowUp');
  assert.equal(await report.text('#total-leaked dt'), 'Used');
  assert.doesNotMatch(await report.text('main') + await report.text('#tip'), /leaked/i);
};

scenarios.sampled = async (report, page) => {
  const {totals} = JSON.parse(await report.memreport('--format=json'));
  assert.match(await report.text('#caveats'), /estimates/);
  assert.equal(await report.figure('#total-leaked'), totals.leaked_bytes);
  const error = Number(await page.getAttribute('#total-leaked .error', 'value'));
  assert.ok(error > 0 && Math.abs(error - totals.leaked_bytes_error) <= 1);
  assert.equal(await page.locator('#cost-temporary').count(), 0);
  assert.ok(Math.abs(await report.error('#total-peak') - totals.peak_bytes_error) <= 1);
  const {sites} = await report.json('--reverse');
  const site = sites.find((other) => other.site.function === 'by_many_paths');
  assert.ok(Math.abs(await report.error('.site:has-text("by_many_paths") .leaked') - site.leaked_bytes_error) <= 1);
};

scenarios.sampledBase = async (report) => {
  assert.equal(await report.error('#total-leaked dd >'), 0);
  assert.equal(await report.error('#sites .leaked'), 0);
  assert.ok(await report.error('#total-leaked .difference') > 0);
  assert.ok(await report.error('.site:has-text("by_many_paths") .change') > 0);
};

scenarios.heaviestStack = async (report, page) => {
  const stack = () => page.locator('.stack .name').allTextContents();
  await page.click('.site:has-text("store")');
  assert.deepEqual(await stack(), ['zmalloc', 'store', 'alone', 'main']);
  await page.click('#cost-allocations');
  assert.deepEqual(await stack(), ['zmalloc', 'store', 'shared', 'caller_3', 'main']);
  await page.click('#cost-leaked');
  await report.drag(0.5, 1);
  assert.deepEqual((await stack()).slice(-4), ['store', 'shared', 'caller_3', 'main']);
};

scenarios.searchAsFocus = async (report, page) => {
  const patterns = ['zmalloc', 'zmalloc ', 'ZMALLOC', 'caller_*', '^s*e$', 'a*e', '^main$', '^ain', 'r_1$', 'r_.', 'alone|shared',
    'cases.h', '/opt/', 'operator new', 'operator ', '*', '^', '$', '^$', 'e*e$', '(', 'line$*', '^sessions$', 'no stack'];
  for (const pattern of patterns) {
    const {totals} = await report.json('--focus', pattern);
    await page.fill('#search', pattern);
    for (const direction of ['forward', 'reverse']) {
      assert.equal(await report.figure('#matched'), totals.leaked_bytes, `"${pattern}", ${direction}`);
      await page.press('#reverse', 'Enter');
    }
  }
  await report.open('#reverse=1&inverted=1&search=zmalloc');
  const [red, green] = await page.$eval('#flame-canvas', (canvas) =>
    Array.from(canvas.getContext('2d').getImageData(canvas.width / 2, 20 * devicePixelRatio, 1, 1).data));
  assert.ok(red > green + 30, 'the site that calls the wrapper is marked');
};

scenarios.unseenGrowth = async (report, page) => {
  const {unseen_growth: [collector, mappings]} = await report.json();
  assert.equal(await report.text('#headline'), collector.message);
  const [first, second] = await page.locator('.finding').allTextContents();
  assert.equal(first, collector.advice);
  assert.ok(second.startsWith(mappings.message) && second.includes('map_segment'), second);
  assert.equal(await report.text('#growing .name >> nth=0'), 'bookkeeping');
};

scenarios.window = async (report, page) => {
  assert.doesNotMatch(await report.text('body > header') + await report.text('main'), /whole recording/i);
  assert.equal(await report.text('#range code'), '--from 2 --to 9');
  await report.drag(0.5, 1);
  assert.match(await report.text('#range code'), /^--from 5\.\d+ --to 9$/);
  assert.doesNotMatch(await report.text('main') + await page.getAttribute('#sort-trend', 'title'), /whole recording/i);
  await report.assertEqualsJson();
};

scenarios.freedAtTheEnd = async (report, page) => {
  assert.equal(await report.figure('#growing .held'), (await report.json()).sites[0].grew_to_bytes);
  await page.click('#growing button');
  await page.click('text=Find in the flame graph');
  assert.equal(await report.figure('#matched'), 40000000);
  await report.open('#from=1');
  await page.click('#flame-empty button');
  await page.press('#flame', 'ArrowUp');
  assert.deepEqual(await report.pointedFrame(), {name: 'main', cost: (await report.json()).totals.peak_bytes});
};

scenarios.libraryLines = async (report, page) => {
  assert.deepEqual(await page.locator('#growing .name').allTextContents(), ['handle', 'decode']);
  await page.click('#growing button');
  assert.deepEqual((await page.locator('.stack li').allTextContents()).map((line) => line.split(' ')[0]),
    ['decode', 'handle', '(3', 'start']);
};

scenarios.narrowWindows = async (report, page) => {
  await page.click('.site:has-text("site_with_many_callers")');
  await page.click('.callers >> text=Show all 45');
  assert.equal(await page.locator('.callers > div > details').count(), 45);
  for (const width of [1600, 1360, 1280, 1100, 900, 700]) {
    await page.setViewportSize({width, height: 900});
    await page.waitForFunction(() =>
      document.querySelector('#timeline svg').width.baseVal.value === document.querySelector('#timeline').clientWidth);
    const parts = 'html, .wide, .site .name, .site td, .panes :is(section > div, .name, .where)';
    const cutShort = await page.$$eval(parts, (all) => all
      .filter((part) => part.scrollWidth > part.clientWidth + 1 ||
        (part.matches('.panes *') && part.scrollHeight > part.clientHeight + 1))
      .map((part) => `${part.tagName}.${part.className} ${part.textContent.slice(0, 30)}`));
    assert.deepEqual(cutShort, [], `at ${width} px`);
    const edges = await page.$$eval('#sites .blocks', (cells) =>
      cells.map((cell) => Math.round(cell.getBoundingClientRect().right)));
    assert.equal(new Set(edges).size, 1, `a column's cells line up at ${width} px`);
  }
};

scenarios.backAndReload = async (report, page) => {
  const view = () => page.evaluate(() => [location.hash, document.querySelector('main').textContent,
    ...Array.from(document.querySelectorAll('input'), ({value}) => value)]);
  const steps = [
    () => page.click('#cost-allocated'),
    () => page.locator('#search').pressSequentially('site_1'),
    () => page.click('#sort-blocks'),
    () => page.click('#theme'),
    () => page.click('#show-more'),
    () => page.click('.site >> nth=30'),
    () => page.click('.callers summary >> nth=0'),
    () => page.locator('#filter').pressSequentially('site_'),
  ];
  const views = [];
  for (const step of steps) {
    views.push(await view());
    await step();
  }
  await page.evaluate(() => scrollTo(0, 900));
  const last = await view();
  await page.reload();
  await report.settled();
  assert.deepEqual([await page.evaluate(() => scrollY), ...await view()], [900, ...last]);
  for (const before of views.reverse()) {
    await report.back();
    assert.deepEqual(await view(), before);
  }
};

scenarios.pointer = async (report, page) => {
  const tipOf = (name) => page.waitForFunction((wanted) => document.querySelector('#tip h3').textContent === wanted, name);
  await page.click('#inverted');
  assert.equal((await report.pointAt(0.8, 2)).name, 'caller_1');
  const {x, y, width} = await page.locator('#flame').boundingBox();
  await page.mouse.dblclick(x + 0.8 * width, y + 19 * 2 + 9);
  assert.equal((await report.pointAt(0.1, 3)).name, 'shared');
  await report.back();
  assert.ok(!await page.isVisible('#reset-zoom'), 'a double click is one step');
  await tipOf('store');

  // Zooming to a deep frame scrolls the graph, so the second click lands on another.
  await report.open('#inverted=1&cost=temporary');
  await page.$eval('#flame', (flame) => flame.scrollTo({top: 0}));
  await page.dblclick('#flame', {position: {x: 100, y: 19 * 12 + 9}});
  await report.back();
  assert.ok(!await page.isVisible('#reset-zoom'), 'a double click zooms once');

  await report.open('#inverted=1&cost=temporary');
  await report.pointAt(0.5, 10);
  await page.$eval('#flame', (flame) => flame.scrollTo({top: 19}));
  await tipOf(`deep_${await page.$eval('#flame', ({scrollTop}) => Math.floor((scrollTop + 199) / 19) - 2)}`);

  await report.open();
  await report.drag(0.2, 0.6);
  await page.hover('#timeline');
  assert.ok(await page.isVisible('#tip'));
  await report.back();
  assert.ok(!await page.isVisible('#tip'));
  await page.dblclick('.site >> nth=0');
  assert.ok(await page.isVisible('.details'));
};

scenarios.firstGrowingSite = async (report) => {
  const [first] = (await report.json('--top=1')).sites;
  if (!first || first.trend !== 'growing') {
    assert.equal(await report.text('#growing'), '');
    return;
  }
  assert.equal(await report.text('#growing .where >> nth=0'), `${first.site.file.split('/').pop()}:${first.site.line}`);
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
  const browser = await {'chromium': launchChromium, 'firefox-esr': launchFirefox}[process.argv[2]]();
  for await (const line of createInterface({input: process.stdin}))
    console.log(JSON.stringify(await play(browser, JSON.parse(line))));
  await browser.close();
}

main();
