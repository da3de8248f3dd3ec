-- The steps of tests/cases/target.h, and strings whose size is known.
local steps = { native = require("native") }

local function wait(word)
  io.write(word, "\n")
  io.stdout:flush()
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
