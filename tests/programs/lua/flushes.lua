-- After each flush, other code is compiled to the same addresses.
local kept, library = {}, {}

local function by_upvalue(n)
  kept[1] = { n } -- by_upvalue
  kept[2] = n
end

function library.by_field(n)
  kept[1] = { n } -- by_field
  kept[2] = n
end

function by_global(n)
  kept[1] = { n } -- by_global
  kept[2] = n
end

local loops = {
  function() for n = 1, 1000 do by_upvalue(n) end end,
  function() for n = 1, 1000 do library.by_field(n) end end,
  function() for n = 1, 1000 do by_global(n) end end,
}
for round = 1, 30 do
  jit.flush()
  loops[round % 3 + 1]()
end
os.exit(0)
