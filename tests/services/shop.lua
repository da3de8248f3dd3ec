-- A handler for nginx, with caches and sessions. LEAK names the leak to plant, if any.
local lrucache = require "resty.lrucache"

local LEAK = os.getenv("LEAK")
local sessions, recommendations = lrucache.new(1000), lrucache.new(1500)
local recent, counts, served = {}, {}, 0
local audit, receipts, listeners, slow = {}, {}, {}, {}

local function recommend(customer)
  local liked = {}
  for step = 1, 12 do
    liked[step] = string.format("sku-%d is bought by people like %d", customer * step % 5000, customer)
  end
  return liked
end

local function cached(cache, key, make)
  local value = cache:get(key)
  if not value then
    value = make(key)
    cache:set(key, value)
  end
  return value
end

local function new_session(customer)
  return {token = ngx.md5(customer):rep(25), visits = 0}
end

local function plant(number, text)
  if LEAK == "table" then
    for step = 1, 50 do
      audit[#audit + 1] = {number, step, served, text:byte(step)} -- leak: table
    end
  elseif LEAK == "string" then
    receipts[number] = text:rep(6) -- leak: string
  elseif LEAK == "closure" then
    for step = 1, 50 do
      listeners[#listeners + 1] = function() return number + step end -- leak: closure
    end
  elseif LEAK == "slow" and number % 20 == 0 then
    slow[#slow + 1] = ("order " .. number .. " was late"):rep(40) -- leak: slow
  end
end

return function()
  local number = tonumber(ngx.re.match(ngx.var.uri, [[/orders/(\d+)]], "jo")[1])
  local customer, parts = number * 7919 % 100003, {}
  for step = 1, 12 + number % 9 do
    local line = {sku = "sku-" .. (number + step) % 5000, note = ("wrap it "):rep(4)}
    parts[step] = "<p>" .. line.sku .. " " .. line.note .. " for " .. customer
  end
  local text, session = table.concat(parts), cached(sessions, customer, new_session)
  session.visits, served = session.visits + 1, served + 1
  recent[served % 300 + 1] = {number, ngx.var.uri, cached(recommendations, customer, recommend)[1]}
  counts[number % 50] = (counts[number % 50] or 0) + 1
  ngx.shared.totals:incr("orders", 1, 0)
  plant(number, text)
  ngx.header.content_length = #text
  ngx.print(text)
end
