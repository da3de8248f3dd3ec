// How long an HTML report takes to open and to answer, in headless chromium: node page.js REPORT.html
// Each time runs until the next frame has been drawn, and is also given in frames that change nothing.
'use strict';

const {statSync} = require('node:fs');
const {pathToFileURL} = require('node:url');
const {launchChromium} = require('../browser/report_page.js');

const ROUNDS = 7;

/** Fragments to go between. */
const ACTIONS = {
  zoom: (round) => `cost=allocations&zoom=${20 + round}`,
  search: (round) => `cost=allocations&search=${'aeiouyr'[round]}`,
  range: (round) => `cost=allocations&from=${0.3 * (round + 1)}`,
  reverse: (round) => `cost=allocations&reverse=${round % 2}`,
  'open a site': (round) => `cost=allocations&site=${1 + round}`,
};

async function medianOf(measure) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push(await measure(round));
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

async function timeFragment(fragment) {
  const start = performance.now();
  if (fragment) location.hash = fragment;
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  return performance.now() - start;
}

async function main(file) {
  const browser = await launchChromium();
  const pages = [];
  const opening = await medianOf(async () => {
    if (pages.length) await pages.pop().close();
    const page = await browser.newPage({viewport: {width: 1400, height: 1400}});
    pages.push(page);
    await page.goto(pathToFileURL(file).href);
    await page.waitForSelector('#total');
    await page.evaluate(timeFragment, '');
    return page.evaluate(() => performance.now());
  });
  const [page] = pages;
  console.log(`${(statSync(file).size / 1e6).toFixed(1)} MB, opens in ${opening.toFixed(0)} ms`);
  const idle = await medianOf(() => page.evaluate(timeFragment, ''));
  for (const [name, fragment] of Object.entries(ACTIONS)) {
    const time = await medianOf((round) => page.evaluate(timeFragment, fragment(round)));
    console.log(`${name}: ${time.toFixed(0)} ms, ${(time / idle).toFixed(1)} times the ${idle.toFixed(0)} ms of no change`);
  }
  await browser.close();
}

main(process.argv[2]);
