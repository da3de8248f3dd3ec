-- Turns the compiler on again and again, and then makes one new string, at a different turn of a loop
-- each time. So --no-jit also comes in a trace whose continuation is just about to be compiled.
local size, old = 0, "s0"
jit.opt.start("hotloop=1", "minstitch=0")

local function spin(numbers)
  for i = 1, #numbers do
    size = size + #("s" .. numbers[i]):upper()
    os.clock()
    size = size + i % 3
  end
end

for round = 1, 500 do
  local numbers = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
  numbers[round % 10 + 1] = round
  local upper = old:upper()
  jit.on()
  spin(numbers)
  size = size + #upper
end
print(size)
os.exit(0)
