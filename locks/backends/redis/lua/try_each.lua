-- Try many bare locks, once each.
-- Arguments: the names, separated by newlines; the token; the lease in ms.
-- Result: the names that another token holds, separated by newlines.
local call, token, lease, contended = redis.call, ARGV[2], ARGV[3], {}
for name in string.gmatch(ARGV[1], '[^\n]+') do
  -- GET returns the previous owner, which is this token if the script is retried after a lost reply.
  local owner = call('SET', 'bare-lock:' .. name, token, 'NX', 'GET', 'PX', lease)
  if owner and owner ~= token then contended[#contended + 1] = name end
end
return table.concat(contended, '\n')
