-- Acquire the lock if it is free and no waiter is ahead. Otherwise join the queue, or stay in it.
-- Arguments: the token; the heartbeat's TTL in ms (0: do not queue); the maximum queue length.
-- Result: the fencing token; or the negated queue position; or 0 if the caller is not queued.
local cancelled = lock .. ':cancelled:' .. caller
-- During a slot migration this command fails, and the general path below applies.
if is_reader(caller) and redis.pcall('EXISTS', lock, readers, queue, cancelled) == 0 then
  return grant_lock(caller)
end
if call('EXISTS', cancelled) == 1 then return 0 end

-- Delete this token's notification list. The result of this script replaces any unread handoff message.
call('DEL', get_notify_key(caller))
-- The caller received a handoff, or the reply to its previous attempt was lost.
if is_caller_holder() then return grant_lock(caller) end

-- A writer that has not read its handoff within 500 ms has crashed, and never entered its block.
-- Only a message with the last fencing token counts: an older one predates the writer's current grant.
local function revoke_unread_handoff()
  local writer = call('GET', lock)
  local fence = writer and call('LINDEX', get_notify_key(writer), '0')
  if fence and fence == call('GET', last_fence) and now_ms - fence / 1000 > 500 then
    call('DEL', lock)
    call('DEL', get_notify_key(writer))
  end
end

local function can_acquire()
  if call('EXISTS', lock) == 1 then return false end
  remove_expired(readers, 'HDEL', reader_fences)
  if not is_reader(caller) and call('EXISTS', readers) == 1 then return false end
  for _, token in ipairs(call('ZRANGE', queue, '0', is_reader(caller) and '-1' or '0')) do
    if token == caller then break end
    if not (is_reader(caller) and is_reader(token)) then return false end
  end
  return true
end

revoke_unread_handoff()
remove_expired(heartbeats, 'ZREM', queue)
if can_acquire() then
  leave_queue(caller)
  return grant_lock(caller)
end

local ttl_ms = ARGV[2]
if ttl_ms == '0' then
  leave_queue(caller)
  return 0
end
local position = call('ZSCORE', queue, caller)
if not position then
  if call('ZCARD', queue) >= tonumber(ARGV[3]) then return 0 end
  position = (call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2] or 0) + 1
  call('ZADD', queue, format_integer(position), caller)
  -- Wake the first waiter: a recently scheduled process reacts to its handoff with less latency.
  local first_waiter = call('ZRANGE', queue, '0', '0')[1]
  if first_waiter ~= caller then wake_waiter(first_waiter) end
end
call('ZADD', heartbeats, format_integer(now_ms + ttl_ms), caller)
call('PEXPIRE', queue, ttl_ms)
call('PEXPIRE', heartbeats, ttl_ms)
return -position
