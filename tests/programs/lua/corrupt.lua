-- Overwrites the size of a table's array, in LuaJIT with GC64.
local ffi = require("ffi")
local function wait(word) print(word) io.stdout:flush() io.read() end

wait("ready")
collectgarbage("stop")
intact, broken = {("x"):rep(1000000)}, {1, 2, 3}
ffi.cast("uint32_t *", tonumber(("%p"):format(broken)))[12] = 0x7fffffff
wait("done")
