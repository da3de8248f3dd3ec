-- Keeps a string of each length up to 10000, and drops as many tables.
local kept = {}
for length = 1, 10000 do
  local text = ("q"):rep(length) -- keep
  kept[length] = text
  local _ = { text } -- drop
end
collectgarbage()
collectgarbage()
os.exit(0)
