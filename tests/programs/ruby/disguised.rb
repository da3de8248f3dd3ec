# Claims to be the version in its arguments.
require_relative 'waiting'
require 'fiddle'

word = Fiddle::TYPE_SIZE_T
version = Fiddle::Handle::DEFAULT['ruby_api_version']
Fiddle::Function.new(Fiddle::Handle::DEFAULT['mprotect'], [word] * 3, word).call(version & -4096, 8192, 7)
Fiddle::Pointer.new(version)[0, 8] = ARGV.map(&:to_i).pack('ii')

def dive(depth) = depth.zero? ? KEPT << 'x' * 9999 : dive(depth - 1)

between_waits { 200.times { |n| dive(n % 20) } }
