-- For nginx: remembers each request for good.
local sessions, count = {}, 0

return function()
  count = count + 1
  local reply = "request " .. count
  sessions["session " .. count] = { number = count, reply_size = #reply, started = ngx.now() } -- leak
  ngx.say(reply)
end
