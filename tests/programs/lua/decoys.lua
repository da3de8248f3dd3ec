-- A new trace is also the collector's newest object. For one number of trace, the main thread with the
-- global state behind it therefore looks like the table of traces. The argument sets that number.
for _ = 2, tonumber((...)) do loadstring("for _ = 1, 100 do end")() end

local kept = {}
for n = 1, 1000 do kept[n] = {} end -- first
for n = 1, 1000 do kept[n] = {} end -- second
for n = 1, 1000 do kept[n] = {} end -- third
os.exit(0)
