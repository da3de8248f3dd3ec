# Each kind of holder keeps one or more blobs. The comments give each path, and its number of blobs.

class Blob < String; end

def blob = Blob.new(capacity: Integer(ARGV.fetch(0, 100_000))) << 'b' * 1000

def wait(word)
  puts word
  $stdout.flush
  $stdin.gets
end

# This is built at run time, so that the code does not have it.
def secret(prefix = '') = "#{prefix}customer_#{5511 + 1}"

module Outer
  class Inner
    TABLE = {}
    @of_class = blob # path: Outer::Inner;@of_class 1
    @@shared = blob # path: Outer::Inner;@@shared 1
    def self.fill = 100.times { |n| TABLE["#{secret}_#{n}"] = blob } # path: Outer::Inner;TABLE;[*] 100
  end
end

class Account
  attr_accessor :owner

  def initialize(wide)
    @first = blob
    return unless wide

    @a = @b = @c = @d = @e = @f = @g = @h = nil
    @last = blob
  end
end

class Link
  def initialize(rest)
    @rest = rest
    @load = blob
  end
end

class Varied; end
class Tagged < Array; end
Pair = Struct.new(:left, :right)
Wide = Struct.new(:a, :b, :c, :d, :e)

def captures
  captured = blob
  [1].map { |_| -> { captured } }.first
end

def plant_objects
  Outer::Inner.fill
  require_relative 'collected' # path: Unmentioned;@tag 1
  $small = Account.new(false) # path: $small;@first 1
  $wide = Account.new(true) # path: $wide;@first 1
  # path: $wide;@last 1
  $wide.owner = blob # path: $wide;@owner 1
  $list = (1..50).reduce(nil) { |rest, _| Link.new(rest) } # path: $list;@load 1
  # path: $list;@rest;@load 49
  $structs = [Pair.new(nil, blob), Wide.new(1, 2, 3, 4, blob)] # path: $structs;[*];right 1
  # path: $structs;[*];e 1
  $tagged = [Tagged.new, Pair.new, Mutex.new].each { _1.instance_variable_set(:@tag, blob) } # path: $tagged;[*];@tag 3
  # From 3.2 on, a class whose objects have many shapes goes over to tables.
  $varied = Array.new(20) { |n| Varied.new.tap { _1.instance_variable_set("@v#{n}", 0) } }
  $varied.last.instance_variable_set(:@tag, blob) # path: $varied;[*];@tag 1
end

def plant_containers
  $record = { title: blob, 'owner' => blob } # path: $record;title 1
  # path: $record;owner 1
  $fallback = Hash.new(blob) # path: $fallback;[default] 1
  $pruned = (1..20).to_h { [_1, blob] } # path: $pruned;[*] 5
  $taken = (6..20).map { $pruned.delete(_1) } # path: $taken;[*] 15
  $window = Array.new(100) { |n| blob if n >= 97 }.drop(50) # path: $window;[*] 3
  $queue = Queue.new << blob # path: $queue;[*] 1
  $both = { one: [blob] }.tap { _1[:other] = _1[:one] } # path: $both;one + other;[*] 1
end

def plant_closures
  $closure = captures # path: $closure;captured 1
  $method = Account.new(false).instance_eval { -> {} } # path: $method;self;@first 1
  Varied.define_method(:defined, &captures) # path: Varied;[methods];captured 1
  Tagged.prepend(Module.new).define_method(:defined, &captures) # path: Tagged;[methods];captured 1
  $anonymous = Class.new { const_set(:KEPT, blob) }.new # path: $anonymous;[class];KEPT 1
  ObjectSpace.define_finalizer($small, captures) # path: [finalizers];[*];captured 1
  Thread.current[:per_thread] = blob # path: [Ruby thread];per_thread 1
end

def plant_data
  $by_symbol = { secret.to_sym => blob } # path: $by_symbol;[*] 1
  $by_string = { secret => blob } # path: $by_string;[*] 1
  $by_ivar = Object.new.tap { _1.instance_variable_set(secret('@'), blob) } # path: $by_ivar;[*] 1
  $by_member = Struct.new(secret.to_sym).new(blob) # path: $by_member;[*] 1
  $by_local = binding.tap { _1.local_variable_set(secret, blob) } # path: $by_local;[*] 1
  Outer.const_set(secret('K'), blob) # path: Outer;[*] 1
  made = Outer.const_set(secret('C'), Class.new { def greet = 1 })
  made.class_eval('def leave = 2')
  made.instance_variable_set(:@tag, blob) # path: Outer::[*];@tag 1
  $instance = made.new
  Varied.define_method(secret) { 1 }
  Thread.current[secret] = blob # path: [Ruby thread];[*] 1
end

# Code from eval gives only the names that are in the file which it claims to be from.
def plant_code
  $by_eval = eval("{ #{secret}: blob }") # path: $by_eval;[*] 1
  $by_compile = RubyVM::InstructionSequence.compile("{ #{secret}: blob }").then { [_1, _1.eval] } # path: $by_compile;[*] 1
  Varied.class_eval("def #{secret}(rows) = Fiber.yield", __FILE__, __LINE__)
  ($in_eval = Fiber.new { Varied.new.send(secret, blob) }).resume # path: $in_eval;[frame];rows 1
  Varied.class_eval('def keep = @only_in_eval = blob', __FILE__, __LINE__)
  $of_eval = Varied.new.tap(&:keep) # path: $of_eval;@only_in_eval 1
end

def plant_weak
  $strong = blob # path: $strong 1
  $weak = ObjectSpace::WeakMap.new
  $weak[$strong] = $strong
  $strong.object_id
  # From 3.3 on there is a map whose values are strong.
  $weak_keys = defined?(ObjectSpace::WeakKeyMap) ? ObjectSpace::WeakKeyMap.new : {}
  $weak_keys[defined?(ObjectSpace::WeakKeyMap) ? $strong : 1] = blob # path: $weak_keys;[*] 1
end

def suspended
  in_fiber = blob # path: $fiber;suspended();in_fiber 1
  Fiber.yield
  in_fiber
end

def serve(started)
  in_frame = blob # path: serve();in_frame 1
  started << true
  sleep
  in_frame
end

wait 'ready'
at_top = blob # path: <main>;at_top 1
@of_main = blob # path: <main>;@of_main 1
plant_objects
plant_containers
plant_closures
plant_data
plant_code
plant_weak
($fiber = Fiber.new { suspended }).resume
Queue.new.then { |started| Thread.new { serve(started) } && started.pop }
GC.start
wait 'done'
exit!(at_top ? 0 : 1)
