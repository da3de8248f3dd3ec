# Blocks that Ruby knows nothing of, freed after known numbers of collections.
require_relative 'waiting'
require 'fiddle'

def take(size) = Fiddle.malloc(size) # @take

GC.disable
between_waits do
  blocks = Array.new(3) { take(100_000) }
  2.times { GC.start }
  Fiddle.free(blocks[0])
  4.times { GC.start }
  Fiddle.free(blocks[1])
  # Marking and compacting take memory.
  KEPT << Array.new(100_000) { [Object.new] }
  GC.compact
end
