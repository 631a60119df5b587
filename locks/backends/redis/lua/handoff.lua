-- The heartbeats of waiters that crashed together expire together, so they cause one delay in total.
local function find_first_live_waiter()
  while true do
    local token = call('ZRANGE', queue, '0', '0')[1]
    if not token or (tonumber(call('ZSCORE', heartbeats, token)) or 0) > now_ms then return token end
    leave_queue(token)
  end
end

local function has_readers()
  if call('EXISTS', readers) == 0 then return false end
  remove_expired(readers, 'HDEL', reader_fences)
  return call('EXISTS', readers) == 1
end

local function grant_to_writer(token)
  leave_queue(token)
  notify_waiter(token, format_integer(grant_lock(token)))
end

-- With no writer holding: grant the lock to the first waiter, or wake the readers ahead of the first writer.
local function hand_off(first_waiter)
  if not first_waiter then return end
  if is_reader(first_waiter) then
    for _, token in ipairs(call('ZRANGE', queue, '0', '-1')) do
      if not is_reader(token) then break end
      wake_waiter(token)
    end
  elseif not has_readers() then
    grant_to_writer(first_waiter)
  end
end

local function remove_holder()
  if is_reader(caller) then
    call('ZREM', readers, caller)
    call('HDEL', reader_fences, caller)
  else
    call('DEL', lock)
  end
end
