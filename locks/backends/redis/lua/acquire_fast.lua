-- The fast path of acquire.lua: grant a free lock to a writer, before common.lua defines its functions.
do
  local call, lock, token = redis.call, KEYS[1], ARGV[1]
  local lease_ms, cancelled = string.match(token, '^w:(%d+):'), lock .. ':cancelled:' .. token
  -- During a slot migration EXISTS fails, and the general path applies.
  if lease_ms and redis.pcall('EXISTS', lock, lock .. ':readers', lock .. ':queue', cancelled) == 0 then
    local clock, last_fence = call('TIME'), lock .. ':fence'
    local fence, ttl_ms = clock[1] * 1000000 + clock[2], string.format('%d', 2 * lease_ms)
    local previous = call('SET', last_fence, string.format('%d', fence), 'GET', 'PX', ttl_ms)
    if (tonumber(previous) or 0) < fence then
      call('SET', lock, token, 'PX', lease_ms)
      return fence
    end
    call('SET', last_fence, previous, 'KEEPTTL')  -- The clock has gone back, which grant_lock handles.
  end
end
