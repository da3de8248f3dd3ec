-- Parses lines into records and renders them again, as a request handler would: strings, tables and
-- closures, some eight calls deep.
local function split(line)
  local fields = {}
  for field in line:gmatch("[^,]+") do fields[#fields + 1] = field end
  return fields
end
local function parse(line)
  local fields = split(line)
  return { id = tonumber(fields[1]), name = fields[2], tags = { fields[3], fields[4] } }
end
local function render(record)
  return ("%d:%s[%s]"):format(record.id, record.name:upper(), table.concat(record.tags, "|"))
end
local function handle(line) return #render(parse(line)) end
local function layer(inner)
  return function(line)
    local context = { line = line }
    return inner(context.line) + 1
  end
end
local serve = layer(layer(layer(layer(handle))))
local total = 0
for id = 1, 300000 do
  total = total + serve(id .. ",user" .. id % 5000 .. ",red" .. id % 7 .. ",blue")
end
print(total)
