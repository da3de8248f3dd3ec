# Allocation-heavy work, each part below a stack of 16 Ruby frames.
require 'erb'
require 'json'

def descend(depth, &work)
  depth.zero? ? work.call : descend(depth - 1, &work)
end

PAGE = ERB.new('<ul><% rows.each do |row| %><li><%= row["name"] %>: <%= row["tags"].join(", ") %></li><% end %></ul>')

WORK = {
  # Little but malloc and free: the worst case.
  'strings' => -> { 3_000_000.times { 'x' * 1000 } },
  'requests' => lambda {
    15_000.times do |n|
      rows = Array.new(20) { |i| { 'name' => "customer number #{n}-#{i} of the shop", 'tags' => %w[new paid sent seen] } }
      rows = JSON.parse(JSON.generate(rows))
      PAGE.result_with_hash(rows: rows)
    end
  },
  'methods' => lambda {
    60_000.times { |n| Module.new.module_eval("def answer(a, b = #{n}) = [a, b].map { |x| x + 1 }") }
  }
}.freeze

descend(12, &WORK.fetch(ARGV[0]))
