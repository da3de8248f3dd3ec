// A report in a browser, as its reader sees it, beside what memreport says of the same traces.
'use strict';

const assert = require('node:assert/strict');
const {execFileSync} = require('node:child_process');
const {pathToFileURL} = require('node:url');

/** The JSON's key for each of the table's columns. */
const JSON_KEYS = {
  leaked: 'leaked_bytes', blocks: 'leaked_blocks', peak: 'peak_bytes', allocated: 'allocated_bytes',
  allocations: 'allocations', temporary: 'temporary', unreachable: 'unreachable_bytes',
};

class ReportPage {
  /**
   * @param {import('playwright-core').Page} page
   * @param {string} file
   * @param {string[]} options what memreport made it from
   */
  constructor(page, file, options) {
    Object.assign(this, {page, options, url: pathToFileURL(file).href, problems: []});
    page.on('pageerror', (error) => this.problems.push(error.stack));
    page.on('console', (message) => this.problems.push(message.text()));
    page.on('dialog', (dialog) => this.problems.push(`a dialog: ${dialog.message()}`));
    page.on('request', (request) => request.url().startsWith(this.url) || this.problems.push(`a request: ${request.url()}`));
  }

  async open(fragment = '') {
    await this.page.goto('about:blank');
    await this.page.goto(this.url + fragment);
    await this.settled();
  }

  settled() {
    return this.page.waitForSelector('body[aria-busy="false"]');
  }

  /** @param {string} selector */
  text(selector) {
    return this.page.textContent(selector);
  }

  /** The exact figure behind a rounded one. */
  async figure(selector) {
    return Number(await this.page.getAttribute(`${selector} data >> nth=0`, 'value'));
  }

  /** The error that is shown beside a figure, or 0. */
  async error(selector) {
    return (await this.page.locator(`${selector} .error`).evaluateAll((all) => all.map(({value}) => Number(value))))[0] || 0;
  }

  /** Waits until the page has handled the step back. */
  back() {
    return this.page.evaluate(() => new Promise((resolve) => {
      addEventListener('popstate', () => resolve(), {once: true});
      history.back();
    }));
  }

  async json(...options) {
    return JSON.parse(await this.memreport('--format=json', ...options));
  }

  /** The page's range and source, as options. */
  async choices() {
    const [range] = await this.page.locator('#range code').allTextContents();
    const [source] = await this.page.locator('#sources [aria-pressed="true"]').allTextContents();
    return [...range ? range.split(' ') : [], ...source ? ['--source', source] : []];
  }

  async memreport(...options) {
    return execFileSync('memreport', [...this.options, ...await this.choices(), ...options],
      {encoding: 'utf8', maxBuffer: 1 << 30, timeout: 60000, stdio: ['ignore', 'pipe', 'pipe']});
  }

  /** The cost of the stacks that `wanted` picks by their frames. */
  async foldedCost(cost, wanted) {
    const lines = (await this.memreport('--format=folded', `--cost=${cost}`)).split('\n').filter(Boolean);
    return lines.map((line) => line.match(/^(.*) (\d+)$/))
      .reduce((sum, [, stack, amount]) => sum + (wanted(stack.split(';')) ? Number(amount) : 0), 0);
  }

  /** Each row's name and exact figures. */
  rows(selector = '.site') {
    return this.page.$$eval(selector, (rows) => rows.map((row) => {
      const [place, trend] = [row.querySelector('.place'), row.querySelector('.trend')];
      return Object.fromEntries([['name', place && place.title.split('\n')[0]], ['trend', trend && trend.title],
        ...Array.from(row.querySelectorAll('td > data'), (data) => [data.parentNode.classList[0], Number(data.value)])]);
    }));
  }

  /** Between two shares of the timeline's width. */
  async drag(from, to) {
    await this.page.locator('#timeline').scrollIntoViewIfNeeded();
    const {x, y, width} = await this.page.locator('#timeline .grid line').first().boundingBox();
    await this.page.mouse.move(x + from * width, y - 30);
    await this.page.mouse.down();
    await this.page.mouse.move(x + to * width, y - 20, {steps: 2});
    await this.page.mouse.up();
  }

  /** The frame that the pointer or the keys are on. */
  async pointedFrame() {
    const [name, exact] = [await this.text('#tip h3'), await this.text('#tip .note >> nth=0')];
    return {name, cost: Number(exact.replace(/\D/g, ''))};
  }

  /** Points at a share of the flame graph's width, in a row counted from the top. */
  async pointAt(share, row) {
    await this.page.locator('#flame').hover({position: {x: share * (await this.page.locator('#flame').boundingBox()).width,
      y: 19 * row + 9}});
    return this.pointedFrame();
  }

  /**
   * The totals and each site that is shown have the JSON's figures, and the rows add up to the totals.
   * @param {string[]} ignored columns that are not compared
   */
  async assertEqualsJson(ignored = []) {
    const leftOut = [...ignored];
    const json = JSON.parse(await this.memreport('--format=json', '--reverse', '--cost=allocated'));
    const [[total], rest, rows] = [await this.rows('#total'), await this.rows('#rest'), await this.rows()];
    const columns = Object.keys(JSON_KEYS).filter((column) => column !== 'unreachable' || JSON_KEYS[column] in json.totals);
    assert.ok(rows.length > 0);
    // memreport may find a spike within a chunk, which a range on the page cannot. The page must then say so.
    if (!leftOut.includes('peak') && total.peak < json.totals.peak_bytes) {
      assert.match(await this.text('#cost-peak'), /≥/);
      leftOut.push('peak');
    }
    for (const column of columns) {
      assert.equal([...rows, ...rest].reduce((sum, row) => sum + row[column], 0), total[column], `the sum of ${column}`);
      if (!leftOut.includes(column)) assert.equal(total[column], json.totals[JSON_KEYS[column]], `the total of ${column}`);
    }
    for (const row of rows) {
      const site = json.sites.find((other) => other.site.function === row.name.replace(/ \(.*:\d+\)$/, ''));
      if (!site && json.base_totals) continue; // it has not changed
      for (const column of columns.filter((other) => !leftOut.includes(other)))
        assert.equal(row[column], site[JSON_KEYS[column]], `${column} of ${row.name}`);
      assert.equal(row.size, site.mean_size);
      assert.ok(Math.abs((row.lifetime || 0) - site.mean_lifetime_s * 1e6) <= 1, `the lifetime of ${row.name}`);
    }
    return json;
  }
}

const pathOf = (command) => execFileSync('sh', ['-c', `command -v ${command}`], {encoding: 'utf8'}).trim();

/** With no connection of its own making. */
function launchChromium() {
  return require('playwright-core').chromium.launch({
    executablePath: pathOf('chromium'),
    args: ['--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking',
      '--disable-component-update', '--disable-sync'],
  });
}

/**
 * This channel drives an ordinary Firefox over WebDriver BiDi. From 1.65 on, playwright-core sends it a command that
 * Firefox ESR 153 lacks. The preferences keep it off the network.
 */
function launchFirefox() {
  return require('playwright-core').firefox.launch({
    channel: 'moz-firefox', executablePath: pathOf('firefox-esr'),
    firefoxUserPrefs: {'network.dns.disabled': true, 'network.connectivity-service.enabled': false},
  });
}

module.exports = {ReportPage, launchChromium, launchFirefox};
