-- usage: snapshot_heap.lua BLOCKS
-- Keeps orders in a table. Each takes five blocks: a table, its fields, its key and two texts.
local Order = {}
local customers = {}
for number = 0, 999 do
    customers[number] = "customer " .. number
end

kept = {}
local text, body = ("t"):rep(50), ("b"):rep(120)
for number = 1, tonumber(arg[1]) / 5 do
    local key = "order " .. number
    kept[key] = setmetatable({key = key, customer = customers[number % 1000], text = number .. text, body = number .. body}, Order)
end
collectgarbage()
print("ready")
io.stdout:flush()
io.read("*a")
