# A Sinatra application with caches and sessions. LEAK names the leak to plant, if any.
require "erb"
require "json"
require "logger"
require "securerandom"
require "sinatra/base"

class Shop < Sinatra::Base
  LEAK = ENV["LEAK"]
  PAGE = ERB.new("<h1><%= customer %></h1><% lines.each do |line| %><p><%= line.sku %> <%= line.note %><% end %>")
  Line = Struct.new(:sku, :note)
  LOG = Logger.new(File::NULL)
  LOCK = Mutex.new
  SESSIONS, RECOMMENDATIONS, RECENT, COUNTS = {}, {}, [], Hash.new(0)
  AUDIT, RECEIPTS, SLOW, JOURNAL = [], {}, [], +""

  def cached(cache, key, limit)
    LOCK.synchronize do
      cache[key] = cache.delete(key) || yield
      cache.shift if cache.size > limit
      cache[key]
    end
  end

  def plant(number, text)
    case LEAK
    when "array"
      4.times { AUDIT << JSON.parse(text) } # leak: array
    when "hash"
      RECEIPTS[number] = text * 4 # leak: hash
    when "method"
      self.class.class_eval("def order_#{number}; [#{(1..40).map { |step| "@a.f(#{step})" }.join(',')}]; end", __FILE__, __LINE__) # leak: method
    when "string"
      4.times { JOURNAL << text } # leak: string
    when "slow"
      SLOW << "order #{number} was late" * 40 if (number % 20).zero? # leak: slow
    end
  end

  get "/orders/:number" do
    number = params[:number].to_i
    customer = number * 7919 % 100_003
    fields = Array.new(12 + number % 9) { |step| { sku: "sku-#{(number + step) % 5000}", note: "wrap it " * 4 } }
    text = JSON.generate(customer: customer, lines: fields)
    lines = JSON.parse(text)["lines"].map { |line| Line.new(line["sku"], line["note"]) }
    cached(SESSIONS, customer, 1000) { { token: SecureRandom.hex(400), visits: 0 } }[:visits] += 1
    liked = cached(RECOMMENDATIONS, customer, 1500) do
      Array.new(12) { |step| "sku-#{customer * step % 5000} is bought by people like #{customer}" }
    end
    LOCK.synchronize do
      RECENT.shift if RECENT.push([number, request.path, liked.first]).size > 300
      COUNTS[[request.path.tr("0-9", "0"), number % 50]] += 1
    end
    LOG.info("order #{number} has #{lines.size} lines")
    plant(number, text)
    PAGE.result(binding)
  end
end

run Shop
