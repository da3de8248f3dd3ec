-- For nginx: remembers each request for good.
local seen, count = {}, 0

return function()
  count = count + 1
  local reply = { "request ", count }
  seen[ngx.var.request_id] = count -- leak
  ngx.say(reply)
end
