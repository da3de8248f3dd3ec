-- Records itself to the file that it is given.
local memattach = require("memattach")
local padding = ("x"):rep(99999)

print(memattach.stop())
print(memattach.start("/no/such/folder/trace.zst"))
print(pcall(memattach.start, "a\0b"))
local early = padding .. 1
print(memattach.start(arg[1]))
print(memattach.start(arg[1]))
local first = padding .. 2 -- first
memattach.mark("halfway")
local second = padding .. 3 -- second
memattach.pause()
local paused = padding .. 4
memattach.resume()
print(memattach.stop())
print(#(early .. first .. second .. paused))
