# Keeps defining methods: their instruction sequences are malloc's memory.
require_relative 'waiting'

class Mailer
  def self.define_sender(number)
    module_eval("def send_#{number}(to, body = 'hello') = [to, body].map { |part| part.to_s * #{number} }") # @define
  end
end

between_waits do
  20_000.times { |number| Mailer.define_sender(number) }
  GC.start
end
