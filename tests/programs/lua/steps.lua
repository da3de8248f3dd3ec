-- The steps of tests/cases/target.h, and strings whose size is known.
local steps = { native = require("native") }

-- Tarantool waits in its event loop, as a server does.
function steps.say_and_wait(word)
  io.write(word, "\n")
  io.stdout:flush()
  if rawget(_G, "_TARANTOOL") then require("socket").iowait(0, "R") end
end

local function wait(word)
  steps.say_and_wait(word)
  io.read()
end

function steps.ready() wait("ready") end

function steps.done()
  collectgarbage()
  collectgarbage()
  wait("done")
  os.exit(0)
end

-- 8 bytes that no earlier call has returned.
local count = 0
function steps.unique()
  count = count + 1
  return ("%08d"):format(count)
end

return steps
