-- Extend the heartbeats of an event loop's parked waiters. A waiter that has left the queue is not added.
-- Arguments: the tokens, separated by newlines; the TTL in ms.
-- Result: none.
local expiry = format_integer(now_ms + ARGV[2])
for token in string.gmatch(ARGV[1], '[^\n]+') do call('ZADD', heartbeats, 'XX', expiry, token) end
call('PEXPIRE', queue, ARGV[2])
call('PEXPIRE', heartbeats, ARGV[2])
