-- Owns native blocks of 7000 bytes and further states. With the argument "lose", it loses some of both.
local owners = require("owners")
local function wait(word) print(word) io.stdout:flush() io.read() end

wait("ready")
local fill = "%s = {} function add(i) %s[i] = ('%%05d'):format(i):rep(10000) end for i = 1, 10 do add(i) end"
states = {owners.new_state(fill:format("second", "second")), owners.new_malloc_state(fill:format("third", "third"))}
handles, pointers, cdata = {}, {}, {}
for i = 1, 100 do handles[i], pointers[i] = owners.new_handle(), owners.new_pointer() end
if jit then
  local ffi = require("ffi")
  ffi.cdef("void *calloc(size_t, size_t);")
  for i = 1, 100 do cdata[i] = ffi.C.calloc(1, 7000) end
end
if arg[1] == "lose" then
  for _ = 1, 100 do owners.lose_block() end
  for _ = 1, 20 do owners.new_malloc_state("forgotten = ('x'):rep(20000)") end
  collectgarbage()
end
wait("done")
os.exit(0)
