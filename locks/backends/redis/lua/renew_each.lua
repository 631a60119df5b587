-- Restart the lease of the named bare locks that the token holds.
-- Arguments: the names, separated by newlines; the token; the lease in ms.
-- Result: how many the token holds.
local call, token, lease, count = redis.call, ARGV[2], ARGV[3], 0
for name in string.gmatch(ARGV[1], '[^\n]+') do
  local key = 'bare-lock:' .. name
  if call('GET', key) == token then count = count + call('PEXPIRE', key, lease) end
end
return count
