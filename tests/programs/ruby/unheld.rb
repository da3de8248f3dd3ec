# Makes blocks that are lost, blocks that only objects point to, and garbage that only weak tables know.
require_relative 'waiting'
require 'fiddle'

class Dropped < String; end

GC.start
GC.disable
$weak = ObjectSpace::WeakMap.new
between_waits do
  $handles = Array.new(100) { Fiddle::Pointer.malloc(7000) }
  100.times { Fiddle.malloc(9000) }
  100.times do |n|
    dropped = Dropped.new(capacity: 11_000)
    $weak[dropped] = dropped
    dropped.object_id
    -"#{n}#{'i' * 13_000}"
    Class.new(Dropped) { @state = 's' * 15_000 }
  end
end
