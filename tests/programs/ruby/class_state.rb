# A constant's hash and an instance variable keep strings, whose bytes lie in malloc's blocks. The keys are data.
require_relative 'waiting'

module Views
  TEMPLATES = {}
end

class Bus
  def initialize = @subscribers = []
  def subscribe(text) = @subscribers << text
end

$bus = Bus.new
between_waits do
  10_000.times { |n| Views::TEMPLATES["customer_#{5511 + 1}_#{n}"] = 't' * 2000 }
  1000.times { $bus.subscribe('s' * 4000) }
  2.times { GC.start }
  puts "slots=#{GC.stat(:heap_live_slots)}"
end
