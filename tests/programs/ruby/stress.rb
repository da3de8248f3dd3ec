# Repeats one round of everything that is hard to profile, and prints the same digest for each.
require 'digest'
require 'zlib'

def dive(depth) = depth.zero? ? 'x' * 700 : [depth].map { dive(depth - 1) }.first

def fibers
  numbers = Enumerator.new { |out| 20.times { |n| out << n.to_s * 700 } }
  Array.new(20) { numbers.next } + Array.new(5) { |n| Fiber.new { Fiber.yield(dive(n)) }.resume }
end

def errors
  Array.new(20) do |n|
    catch(:out) { n.odd? ? throw(:out, 'y' * 700) : Integer('z' * 700) }
  rescue ArgumentError => e
    e.message.size
  end
end

def overflow(text = 'o' * 700) = overflow(text + '')

def stack_growth
  [dive(300), Fiber.new { overflow }.resume]
rescue SystemStackError
  :overflow
end

FINALIZER = proc { 'f' * 700 }

def finalizers
  50.times { ObjectSpace.define_finalizer(+'s' * 700, FINALIZER) }
  GC.start(full_mark: false)
end

def threads
  Array.new(3) { |n| Thread.new { Zlib.inflate(Zlib.deflate(n.to_s * 50_000)).size } }.map(&:value)
end

def definitions
  Array.new(10) { |n| Class.new { class_eval("def answer = 'a' * #{700 + n}", "made#{n}.rb") }.new.answer }
end

def child
  Process.wait2(fork { exit!(dive(10).size % 256) }).last.exitstatus
end

$stdout.sync = true
puts 'ready'
(1..).each do |round|
  results = [fibers, errors, stack_growth, finalizers, threads, definitions, child]
  # With no other thread running: Ruby 3.1 and 3.2 can crash by themselves otherwise.
  GC.compact if (round % 10).zero?
  puts "round #{Digest::SHA1.hexdigest(results.inspect)}"
  break if IO.select([$stdin], nil, nil, 0)
end
