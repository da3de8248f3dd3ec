-- Hot loops that keep Lua strings and memory from the FFI. With "hook", the script has a hook of its own.
local steps, ffi = require("steps"), require("ffi")
ffi.cdef("void *malloc(size_t); char *strdup(const char *);")
local padding, kept, calls = ("x"):rep(992), {}, 0
for i = 1, 5000 do kept[i] = false end

local function fill(count)
  for i = 1, count do -- loop
    kept[i] = padding .. 10000000 + i + count -- keep
  end
end

local function take(count)
  for _ = 1, count do -- foreign loop
    ffi.C.malloc(100) -- malloc
    ffi.C.strdup("123456789") -- strdup
  end
end

local function count_call() calls = calls + 1 end

-- Those of the last round stay.
fill(2000)
take(2000)
if arg[1] == "hook" then debug.sethook(count_call, "c") end
steps.ready()
take(5000) -- take
fill(5000) -- fill
print("while recording:", (jit.status()))
if arg[1] == "off" then jit.off() end
steps.say_and_wait("done")
-- Nothing is allocated from here on.
io.read(1)
print("afterwards:", (jit.status()), debug.gethook() == (arg[1] == "hook" and count_call or nil))
os.exit(0)
