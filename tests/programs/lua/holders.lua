-- Keeps payloads in every kind of place. A line's comment gives the path that holds them, and their number.
local function wait(word) print(word) io.stdout:flush() io.read() end
local load = loadstring or load
local SECRET, made = "customer_" .. 5512, 0

local function payload()
  made = made + 1
  return (SECRET .. ("%07d"):format(made)):rep(2500)
end

local function payloads(count)
  local list = {}
  for i = 1, count do list[i] = payload() end
  return list
end

local function fill_globals()
  single = payload() -- _G;single 1
  settings = {limits = {rows = payloads(5)}} -- _G;settings;limits;rows;[*] 5
  by_customer = {[SECRET] = payload(), [SECRET .. 1] = payload()} -- _G;by_customer;[*] 2
  as_key = {[payload()] = true} -- _G;as_key;[*] 1
  local literal = "a_literal_value"
  by_literal = {[literal] = payload()} -- _G;by_literal;[*] 1
  words = {limits = payload()} -- _G;words;[*] 1
  for i = 1, 300 do words[SECRET .. i] = i end
  first = {{payload()}} -- _G;first + second;[*] 1
  second = {first[1]}
  proxy = setmetatable({}, {__index = {hidden = payload()}}) -- _G;proxy;[metatable];__index;hidden 1
  package.loaded[SECRET] = {payload()} -- package.loaded;[*] 1
  debug.getregistry().anchored = payload() -- [registry];anchored 1
  for i = 1, 5000 do
    chain = {next = chain, load = i % 1000 == 1 and payload()} -- _G;chain;next;load 5
  end
end

local function fill_closures()
  callbacks, counters, loaded = {}, {}, {}
  for i = 1, 3 do
    local captured, state = payload(), payload() -- _G;callbacks;[*];captured 3
    callbacks[i] = function() return captured end
    counters[i] = {get = function() return state end, set = function(new) state = new end} -- _G;counters;[*];get + set;state 3
    loaded[SECRET .. i] = load("local text = ... return function() return text end --" .. SECRET)(payload()) -- _G;loaded;[*];text 3
  end
  compiled = {load(("return %q"):format(payload()), "=template")} -- _G;compiled;[*];[code] 1
  -- Data that was loaded as code gives no names once that code is garbage.
  parsed = load(("return {%s = ...}"):format(SECRET), "=data")(payload()) -- _G;parsed;[*] 1
end

local function fill_weak_tables()
  owner = {payload()} -- _G;owner;[*] 1
  cache = setmetatable({owner, payloads(20)}, {__mode = "v"})
  seen = setmetatable({[owner] = true, [{payload()}] = true}, {__mode = "k"})
  notes = setmetatable({[owner] = {payload()}}, {__mode = "k"}) -- _G;notes;[*] 1
  texts = setmetatable({payload()}, {__mode = "v"}) -- _G;texts;[*] 1
end

local function serve(request)
  local buffered = payload() -- _G;workers;[*];function@57 (holders.lua);buffered 2
  coroutine.yield()
  return request, buffered -- _G;workers;[*];function@57 (holders.lua);request 2
end

local function fill_coroutines()
  workers = {coroutine.create(serve), coroutine.create(serve)}
  for _, worker in ipairs(workers) do coroutine.resume(worker, payload()) end
end

local function fill_module()
  package.preload["app.store"] = load([[
    local by_id, by_name, journal, store = {}, {}, {}, {recent = {}}
    function store.add(record) by_id[#by_id + 1], by_name["n" .. #by_id] = record, record end
    function store.log(text) journal[#journal + 1] = text end
    function store.last() return journal[#journal] end
    return store]], "@/srv/app/store/init.lua")
  local store = require("app.store")
  store.add(payload()) -- app.store;by_id + by_name 1
  store.log(payload()) -- app.store;journal;[*] 1
  store.recent[1] = payload() -- app.store;recent;[*] 1
end

local function finish(...)
  local pending = payload() -- function@81 (holders.lua);pending 1
  wait("done")
  os.exit(#pending - 50000 + select("#", ...) - 1)
end

-- A chunk's name is shown only if it is a file's, or a constant in the code.
local function fill_chunks()
  local code = "local text = ... return function() return text end"
  by_constant = load(code, "=rules")(payload()) -- rules;text 1
  by_label, by_word = load(code, "=" .. SECRET)(payload()), load(code, SECRET .. 2)(payload()) -- [string];text 4
  by_path = load(code, "@/srv/" .. SECRET .. ".lua")(payload())
  package.loaded[SECRET .. 3] = {run = load(code, "@" .. SECRET .. "3.lua")(payload())}
  local gone = ("vanished!"):sub(1, -2)
  package.path = "lib/?.lua"
  package.loaded[gone] = {run = load(code, "@lib/" .. gone .. ".lua")(payload())} -- vanished;text 1
  by_text = load("--" .. SECRET)
  paused = coroutine.create(load("local rows = ... coroutine.yield() return rows", "=" .. SECRET .. 4))
  coroutine.resume(paused, payload()) -- _G;paused;main chunk ([string]);rows 1
end

local function parse(text, name)
  local _, _, _, _, _, _, _, _, _, _, _, _ = nil
  local parsed = load(text, name)(payload())
  return parsed
end

-- Data that was loaded as code gives no names, though its chunk is kept, or lies in a stale slot.
local function fill_with_data()
  dump = load(("return {%s = ...}"):format(SECRET))
  from_dump = dump(payload()) -- _G;from_dump;[*] 1
  parser = coroutine.wrap(function()
    from_file = parse(("return {%s = ...}"):format(SECRET), "@saved.lua") -- _G;from_file;[*] 1
    coroutine.yield()
  end)
  parser()
end

wait("ready")
collectgarbage("stop")
local kept = payloads(2) -- main chunk (holders.lua);kept;[*] 2
function use_kept() return kept end
-- Each runs on a stack of its own, so that no stale slot has the garbage.
for _, fill in ipairs({fill_globals, fill_closures, fill_weak_tables, fill_coroutines, fill_module, fill_chunks,
                       fill_with_data}) do
  coroutine.wrap(fill)()
end
finish(kept)
