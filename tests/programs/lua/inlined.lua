-- Hot code in many shapes. Each line allocates at most once in a round.
local ffi = require("ffi")
ffi.cdef("void *malloc(size_t);")
local rounds, kept, padding = 20000, {}, ("x"):rep(100)
for i = 1, 10 do kept[i] = { false } for n = 1, rounds do kept[i][n] = false end end
local library = {}

local function innermost(n)
  return padding .. "a" .. n -- innermost
end

function library.middle(n)
  local text = innermost(n)
  return text
end

local function tail(n) return library.tail_called(n) end

function library.tail_called(n)
  local made = { n } -- tail called
  kept[1][n] = made
end

local function with_varargs(...)
  kept[2][...] = { ... } -- varargs
end

local lazy = setmetatable({}, { __index = function(_, n)
  local text = "b" .. n -- metamethod
  kept[3][n] = text
end })

local function handle(n)
  local first = "c" .. n -- first string
  local second = "d" .. n -- second string
  local one = { first } -- first table
  local two = { one, second } -- second table
  kept[4][n] = two
  local text = library.middle(n) -- outer
  kept[5][n] = text
  tail(n) -- tail
  with_varargs(n) -- with varargs
  local _ = lazy[n] -- index
  local formatted = string.format("e%d", n) -- built-in
  kept[6][n] = formatted
  local flag = kept[7][n - 1]
  if flag then
    kept[7][n] = false
    kept[8][n] = "f" .. n -- every other
  else
    kept[7][n] = true
    kept[8][n] = "g" .. n -- the others
  end
  local _, protected = pcall(innermost, -n) -- protected
  kept[9][n] = protected
  ffi.C.malloc(64) -- malloc
  local is_odd, either = kept[7][n], nil
  if is_odd then
    either = { 1 }
  else
    either = { 2 } -- or
  end
  kept[10][n] = either
end

for n = 1, rounds do
  handle(n) -- loop
end
os.exit(0)
