# Leaves code that spells out a key dead, but not swept. With "marked", the collector has found that it is dead.
require 'tempfile'

def wait(word)
  puts word
  $stdout.flush
  $stdin.gets
end

def load_text(text)
  Tempfile.create(['dump', '.rb']) do |file|
    file.write(text)
    file.flush
    load file.path
  end
end

wait 'ready'
secret = "customer_#{5511 + 1}"
GC.disable
# A thread of its own leaves no stale word on this stack.
Thread.new do
  $evaluated = eval("{ #{secret}: 'e' * 1_000_000 }")
  load_text("$loaded = { #{secret}: 'l' * 1_000_000 }")
  # These copies lie in many pages, of which the sweep takes only a few at first.
  (ARGV == ['marked'] ? 10 : 0).times do
    4000.times { Object.new }
    load_text("1.times { $collected = { #{secret}: 'c' * 1_000_000 } }")
  end
end.join
if ARGV == ['marked']
  GC.enable
  GC.start(immediate_sweep: false)
end
wait 'done'
exit!($evaluated && $loaded && ($collected || true) ? 0 : 1)
