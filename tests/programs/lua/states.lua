-- Two states that run on other threads from before the attach, one that starts later, and 200 that
-- come and go.
local steps = require("steps")
local native = steps.native
local without_jit = "if jit then jit.off() end "

local function address_space()
  local status = assert(io.open("/proc/self/status"))
  local kilobytes = status:read("*a"):match("VmSize:%s*(%d+)")
  status:close()
  return tonumber(kilobytes)
end

native.in_new_thread(without_jit .. "require('worker')(3, 1000)")
native.in_new_thread(without_jit .. "require('worker')(3, 1000)")
native.await_stage(2)
steps.ready()
native.next_stage()
native.in_new_thread(without_jit .. "require('worker')(0, 1000)")
native.await_stage(7)
native.in_new_thread(without_jit .. "require('worker')(0)")
native.join_thread()
local before = address_space()
for _ = 1, 200 do
  local result = native.in_new_state(without_jit .. "return require('worker')(0)")
  assert(result == "closed", result)
end
print(("address space grew by %d"):format(address_space() - before))
steps.done()
