-- For a state of its own: keeps 100 kB once the stage has come, and stays open until the next one.
local steps = require("steps")
local padding, kept = ("x"):rep(9992), { false, false, false, false, false, false, false, false, false, false }

return function(stage, last_stage)
  steps.native.next_stage()
  steps.native.await_stage(stage)
  for i = 1, 10 do
    local suffix = steps.unique()
    kept[i] = padding .. suffix -- keep
  end
  if not last_stage then return "closed" end
  steps.native.next_stage()
  steps.native.await_stage(last_stage)
end
