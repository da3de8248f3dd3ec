require_relative 'waiting'

def make(size)
  'x' * size # @make
end

between_waits do
  ractors = Array.new(3) { Ractor.new { 2000.times { make(5000) } && Object.new } }
  ractors.each { |ractor| ractor.respond_to?(:value) ? ractor.value : ractor.take }
end
