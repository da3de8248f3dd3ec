-- Repeats one round of everything that is hard on a profiler until there is input, and prints each
-- result that differs from the one before.
local native = require("native")
local load, unpack = loadstring or load, unpack or table.unpack

local function with_finalizer(finalize)
  if not newproxy then return setmetatable({}, { __gc = finalize }) end
  local proxy = newproxy(true)
  getmetatable(proxy).__gc = finalize
  return proxy
end

local function generate(depth)
  return coroutine.wrap(function()
    local inner = depth > 0 and generate(depth - 1)
    for i = 1, 40 do coroutine.yield({ value = inner and inner().value .. i or "v" }) end
  end)
end

local function recurse(depth, ...)
  if depth == 0 then return #{ ... } end
  return recurse(depth - 1, { depth }, ...) + 1
end

local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end

local parts = {}

function parts.coroutines()
  local size, next_item = 0, generate(6)
  for _ = 1, 40 do size = size + #next_item().value end
  local hosted = coroutine.create(function()
    for i = 1, 20 do
      size = size + #(("y"):rep(i))
      coroutine.yield()
    end
  end)
  repeat until native.resume_from_c(hosted) == 0
  return size
end

function parts.finalizers()
  local finalized = {}
  for i = 1, 100 do with_finalizer(function() finalized[#finalized + 1] = "object " .. i end) end
  repeat collectgarbage() until #finalized == 100
  return #table.concat(finalized)
end

function parts.errors()
  local size = 0
  for i = 1, 60 do
    size = size + select(2, pcall(error, { code = i })).code
    size = size + #select(2, xpcall(function() return {} .. i end, function() return ("e"):rep(i) end))
    size = size + #select(2, coroutine.resume(coroutine.create(function() error("failed " .. i, 0) end)))
    size = size + #select(2, pcall(native.call_back, function() error("from C " .. i, 0) end))
  end
  return size
end

function parts.stack_growth()
  return coroutine.wrap(recurse)(150) + recurse(100, unpack({ 1, 2, 3 }))
end

function parts.hot_loops()
  local size, window = #tree(8), {}
  for i = 1, 3000 do
    local item = i % 3 == 0 and { i } or i % 3 == 1 and "s" .. i or { i, function() return i end }
    window[i % 64] = item
    size = size + #item
  end
  return size
end

function parts.callbacks()
  local words = {}
  for i = 1, 50 do words[i] = ("w" .. i * 7919 % 101):gsub("%d", function(digit) return "<" .. digit .. ">" end) end
  table.sort(words, function(a, b) return a .. "" < b .. "" end)
  local lazy = setmetatable({}, { __index = function(_, key) return { key } end, __concat = function() return "c" end })
  return words[1] .. lazy.k[1] .. (lazy .. lazy)
end

function parts.new_code()
  return load("local list = {} for i = 1, 300 do list[i] = { i } end return #list")()
end

function parts.foreign()
  if not jit then return 0 end
  local ffi, sum = require("ffi"), 0
  if not pcall(function() return ffi.C.malloc, ffi.C.qsort end) then
    ffi.cdef("void *malloc(size_t); void free(void *); void qsort(void *, size_t, size_t, int (*)(int *, int *));")
  end
  for i = 1, 300 do
    local block = ffi.cast("int *", ffi.C.malloc(16))
    block[0] = i
    sum = sum + block[0]
    ffi.C.free(block)
  end
  local numbers = ffi.new("int[4]", 3, 1, 4, 2)
  local compare = ffi.cast("int (*)(int *, int *)", function(a, b) return ({ a[0] - b[0] })[1] end)
  ffi.C.qsort(numbers, 4, 4, compare)
  compare:free()
  return sum + numbers[0]
end

local function round()
  local results = {}
  for name, part in pairs(parts) do results[#results + 1] = name .. "=" .. tostring(part()) end
  table.sort(results)
  return table.concat(results, " ")
end

if ... == "stress" then return round end

local elsewhere, last = "return require('stress')()", nil
repeat
  native.in_new_thread(elsewhere)
  local result = round() .. "\n" .. native.in_new_state(elsewhere) .. "\n" .. native.join_thread()
  result = result .. "\nchild=" .. native.in_child(round)
  if result ~= last then print(result) end
  if not last then print("ready") end
  io.stdout:flush()
  last = result
until native.has_input()
