# Keeps one string of a known size at the end of each kind of call.
require_relative 'waiting'
require 'fiddle'
require 'json'

def keep(size)
  KEPT << 'x' * size # @keep
end

def through_a_block
  [1].each do # @each
    keep(1_100_000) # @block
  end
end

def in_eval
  eval('keep(1_200_000)', binding, 'template.erb', 40) # @eval
end

def dive(depth)
  depth.zero? ? keep(1_300_000) : dive(depth - 1) # @dive
end

class Comparison < Fiddle::Closure
  def call(_left, _right)
    keep(1_400_000) # @compare
    0
  end
end

WORD = Fiddle::TYPE_SIZE_T
QSORT = Fiddle::Function.new(Fiddle::Handle::DEFAULT['qsort'], [Fiddle::TYPE_VOIDP, WORD, WORD, Fiddle::TYPE_VOIDP], WORD)
MALLOC = Fiddle::Function.new(Fiddle::Handle::DEFAULT['malloc'], [WORD], WORD)

# The extension calls this C method, with no Ruby code in between.
class Report < Array
  alias to_json push
end
report = Report.new(240_000)

between_waits do
  through_a_block # @through
  in_eval
  dive(3000)
  QSORT.call(+'ab', 2, 1, Comparison.new(Fiddle::TYPE_INT, [WORD, WORD])) # @qsort
  Fiber.new { keep(1_500_000) }.resume # @fiber
  Thread.new { keep(1_600_000) }.join # @thread
  begin
    JSON.generate([report])
  rescue TypeError
    nil
  end
  MALLOC.call(1_700_000)
  KEPT << Marshal.load(Marshal.dump('x' * 1_800_000)) # @marshal
  # Each of these is soon freed, and the next may get its address.
  300.times do |n|
    eval('keep(1000 + n)', binding, "snippet#{n}.rb", n + 1)
    GC.start(full_mark: false, immediate_sweep: n.odd?)
  end
  GC.start
end
