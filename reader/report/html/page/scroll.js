// Keeps the reader's place across a reload. The browser cannot, since the page is still empty when it tries.
import {part} from './dom.js';

/** Call this once the page has been filled. */
export function keepScrollPositions() {
  const scrollers = [document.documentElement, part('flame')];
  const key = () => `memattach ${location.href}`;
  try {
    const storage = sessionStorage;
    const [visit] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType('navigation'));
    /** @type {number[]} */
    const positions = visit && visit.type !== 'navigate' ? JSON.parse(storage.getItem(key()) || '[]') : [];
    positions.forEach((top, i) => scrollers[i].scrollTo({top}));
    window.addEventListener('pagehide', () => storage.setItem(key(), JSON.stringify(scrollers.map(({scrollTop}) => scrollTop))));
  } catch (refused) {
    // A sandboxed preview has no storage. The page then opens at its top.
  }
}
