-- Loads and drops chunks, whose code then takes the same addresses again, under different names.
local steps = require("steps")
local load, kept = loadstring or load, {}
padding = ("x"):rep(9992)

steps.ready()
for i = 1, 20 do
  kept[i] = load("local suffix = ...\nreturn padding .. suffix", "@chunk" .. i .. ".lua")(steps.unique())
  collectgarbage()
end
kept[21] = load("local password = 'swordfish'; return padding .. ...")(steps.unique())
-- This text could pass for a name. The error's message is allocated in its frame.
kept[22] = select(2, pcall(load("return-swordfish")))
steps.done()
