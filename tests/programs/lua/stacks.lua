-- Waits inside two coroutines, and then keeps 100 kB at the end of each kind of call.
local steps = require("steps")
local native, padding, kept = steps.native, ("x"):rep(9992), {}
for i = 1, 100 do kept[i] = false end
local used = 0
-- A step of the collector may resize a coroutine's stack, at whichever line it happens to run.
collectgarbage("stop")

local function keep()
  for _ = 1, 10 do
    local suffix = steps.unique()
    used = used + 1
    kept[used] = padding .. suffix -- keep
  end
end

local function with_varargs(...)
  keep() -- varargs
  return ...
end

local indexed = setmetatable({}, { __index = function()
  keep() -- metamethod
end })

local function called_back()
  keep() -- called back
  native.keep_block(7777) -- malloc
end

local function inner()
  steps.ready()
  keep() -- inner
  pcall(with_varargs, 1, 2) -- pcall
  local _ = indexed.field -- index
  native.call_back(called_back) -- call back
  local hosted = coroutine.create(function()
    coroutine.yield()
    keep() -- hosted
  end)
  native.resume_from_c(hosted)
  native.resume_from_c(hosted) -- resume from C
  kept[100] = padding:rep(10) -- built-in
end

local outer = coroutine.wrap(function()
  assert(coroutine.resume(coroutine.create(inner))) -- resume
end)
outer() -- wrap
keep() -- after
steps.done()
