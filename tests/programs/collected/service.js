// Makes garbage without end. With "leak" it keeps some, with "buffers" it keeps native memory, and any other argument
// is an addon to load.
/* eslint-env node */
const kind = process.argv[2];
const kept = [];
const recent = new Array(1000);
let count = 0;

function keepBuffer() {
  kept.push(Buffer.alloc(100000, 1));
}

function serve() {
  for (let i = 0; i < 400; i++) {
    const session = {number: ++count, history: new Array(50).fill(count)};
    recent[count % recent.length] = session;
    if (kind === 'leak' && i % 2) kept.push(session);
  }
  if (kind === 'leak' && count > 400000) kept.push(new Array(20000).fill(count));
  if (kind === 'buffers') keepBuffer();
}

if (kind.includes('/')) process.dlopen({exports: {}}, kind);
for (let i = 0; i < 1000; i++) serve();
setInterval(serve, 20);
console.log('ready');
