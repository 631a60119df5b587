-- One Redlock node's vote. There is no queue, because each node would order the waiters differently.
-- Argument: the token.
-- Result: {the fencing token, or 0 if denied; the node's uptime in seconds; the holder's lease in ms}.
local info = redis.pcall('INFO', 'server')  -- If an ACL denies INFO, the node counts as just restarted.
local uptime_seconds = type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or 0
local holder = call('GET', lock) or caller
return {holder == caller and grant_lock(caller) or 0, uptime_seconds, tonumber(get_lease_ms(holder)) or 0}
