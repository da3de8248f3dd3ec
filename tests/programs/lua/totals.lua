-- Keeps a mix of objects, and says by how much the collector's count has grown.
local steps = require("steps")
local kept = {}

local function count()
  for _ = 1, 8 do collectgarbage() end
  return collectgarbage("count") * 1024
end

local before = count()
steps.ready()
for i = 1, 20000 do
  local garbage = { i, tostring(i) }
  kept[i] = { name = "n" .. garbage[2], get = function() return i end }
end
local after = count()
print(("grew by %.0f to %.0f"):format(after - before, after))
steps.done()
