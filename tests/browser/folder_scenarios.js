// What an operator does with the page of a watch's folder. tests/e2e/folders.py writes the folder.
'use strict';

const assert = require('node:assert/strict');

const textsOf = (page, selector) => page.locator(selector).allTextContents();

exports.night = async (report, page) => {
  const {restarts} = await report.json();
  assert.match(await report.text('#command'), /^shop\.service: shop/);
  assert.match(await report.text('#growing'), /remember.*held by sessions.*approximate/);
  assert.match(await report.text('#holder-notes'), /snapshot of pid 103/);
  assert.deepEqual(await textsOf(page, '#timeline .kill text'), ['OOM kill', 'OOM kill', 'OOM kill']);
  assert.deepEqual(await textsOf(page, '#timeline .unwatched title'), ['unwatched for 30 min 0 s']);
  // The browser and memreport have the same zone.
  assert.deepEqual(await textsOf(page, '#restarts .kill time'), restarts.map(({time}) => time.slice(0, 19).replace('T', ' ')));
  const ticks = await textsOf(page, '#timeline .grid:nth-of-type(3) text');
  assert.ok(ticks.length > 5 && ticks.every((tick) => /^(Dec 2\d )?\d\d:00$/.test(tick)), ticks.join());
  await report.assertEqualsJson();
  await report.drag(0.2, 0.8);
  assert.match(await report.text('#range'), /from 2026-12-2\d \d\d:\d\d:\d\d to 2026/);
  await report.assertEqualsJson();
};

exports.foldedWorkers = async (report) => {
  assert.match(await report.text('#restarts'), /199 routine worker exits/);
  await report.assertEqualsJson();
  await report.drag(0.2, 0.8);
  await report.assertEqualsJson();
};
