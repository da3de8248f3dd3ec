# usage: snapshot_heap.rb BLOCKS
# Keeps orders in a hash. Each has its key, a text and a body, which take more blocks in some versions than in others.
require "objspace"

class Order
  def initialize(key, customer, text, body)
    @key = key
    @customer = customer
    @text = text
    @body = body
  end
end

customers = Array.new(1000) { |number| "customer #{number}" }
order = lambda do |number|
  key = "order #{number}".freeze
  [key, Order.new(key, customers[number % 1000], "#{number}#{'t' * 50}", "#{number}#{'b' * 400}")]
end

# An object that is no slot of one of these sizes has a buffer too.
slots = RUBY_VERSION < "3.2" ? [40] : [40, 80, 160, 320, 640]
sample = order.call(0).last
objects = [sample, *%i[@key @text @body].map { |name| sample.instance_variable_get(name) }]
blocks = objects.sum { |object| slots.include?(ObjectSpace.memsize_of(object)) ? 1 : 2 }

$kept = {}
Integer(ARGV[0]).fdiv(blocks).ceil.times { |number| $kept.store(*order.call(number)) }
GC.start
puts "ready"
$stdout.flush
$stdin.read
