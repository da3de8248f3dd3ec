# Gives an array a length far beyond its buffer, and makes a class its own superclass.
require_relative 'waiting'
require 'fiddle'

def overwrite(object, offset, word) = Fiddle::Pointer.new(Fiddle.dlwrap(object))[offset, 8] = [word].pack('Q')

GC.disable
between_waits do
  $intact = 'i' * 1_000_000
  $broken = [Array.new(1000), Class.new.new]
  overwrite($broken[0], 16, 1 << 40)
  overwrite($broken[1].class, RUBY_VERSION < '4' ? 16 : 32, Fiddle.dlwrap($broken[1].class))
end
