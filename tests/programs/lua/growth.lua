-- Grows the stack of a coroutine that stays suspended, with an allocator of its own if asked.
local steps = require("steps")

local function descend(depth) -- descend
  if depth == 0 then return coroutine.yield() end
  return 1 + descend(depth - 1) -- deeper
end
local worker = coroutine.wrap(function() descend(250) end)
local allocator = steps.native.allocator_address()

steps.ready()
assert(steps.native.allocator_address() == allocator)
if arg[1] == "replace" then assert(steps.native.replace_allocator()) end
worker() -- worker
steps.done()
