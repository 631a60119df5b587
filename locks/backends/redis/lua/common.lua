-- Shared by every script of the full lock.
-- Key: the lock. Its companion keys extend its name, so they share its Cluster slot. All of them expire.
-- First argument: a token, "<r or w>:<lease ms>:<longest_hold ms>:<random>:<pid>:<host>".
-- Each command names one key, because a slot that is being imported rejects multi-key commands.
local call, caller = redis.call, ARGV[1]
local lock = KEYS[1]                     -- string: the writer's token
local last_fence = lock .. ':fence'      -- string: the highest fencing token issued
local readers = lock .. ':readers'       -- sorted set: token -> lease expiry
local reader_fences = lock .. ':fences'  -- hash: reader's token -> fencing token
local queue = lock .. ':queue'           -- sorted set: token -> position
local heartbeats = lock .. ':alive'      -- sorted set: token -> heartbeat expiry

local clock = call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now_ms = math.floor(now_us / 1000)

-- Lua's default formatting would write a fencing token with an exponent.
local function format_integer(number) return string.format('%d', number) end
local function is_reader(token) return string.sub(token, 1, 1) == 'r' end
local function get_lease_ms(token) return string.match(token, '^[rw]:(%d+):') end

-- Remove the expired members from the sorted set `expiries`, and from `companion` with `command`.
local function remove_expired(expiries, command, companion)
  for _, token in ipairs(call('ZRANGE', expiries, '0', format_integer(now_ms), 'BYSCORE')) do
    call('ZREM', expiries, token)
    call(command, companion, token)
  end
end

local function is_caller_holder()
  if is_reader(caller) then return (tonumber(call('ZSCORE', readers, caller)) or 0) > now_ms end
  return call('GET', lock) == caller
end

local function start_lease(token, lease_ms)
  if not is_reader(token) then return call('SET', lock, token, 'PX', lease_ms) end
  call('ZADD', readers, format_integer(now_ms + lease_ms), token)
  local last_expiry = call('ZRANGE', readers, '-1', '-1', 'WITHSCORES')[2]
  call('PEXPIREAT', readers, format_integer(last_expiry))
  call('PEXPIREAT', reader_fences, format_integer(last_expiry))
end

-- Return the previous fencing token. The key lasts two leases, so its absence shows that renewal has stopped.
-- It also lasts until the clock has passed `fence`, because every later fencing token must be higher.
local function store_fence(fence, lease_ms)
  local ttl_ms = math.max(0, fence / 1000 - now_ms) + 2 * lease_ms
  return tonumber(call('SET', last_fence, format_integer(fence), 'GET', 'PX', format_integer(ttl_ms))) or 0
end

local function grant_lock(token)
  local lease_ms = get_lease_ms(token)
  local fence = math.max(now_us, store_fence(now_us, lease_ms) + 1)
  if fence > now_us then store_fence(fence, lease_ms) end
  if is_reader(token) then call('HSET', reader_fences, token, format_integer(fence)) end
  start_lease(token, lease_ms)
  return fence
end

local function leave_queue(token)
  call('ZREM', queue, token)
  call('ZREM', heartbeats, token)
end

-- Each waiter blocks on its own list. A list keeps a message that is pushed before the BLPOP starts.
local function get_notify_key(token) return lock .. ':bell:' .. token end

local function notify_waiter(token, fence)
  call('LPUSH', get_notify_key(token), fence)
  call('PEXPIRE', get_notify_key(token), get_lease_ms(token))
end

-- A fencing token of 0 makes the waiter run acquire.lua again.
local function wake_waiter(token)
  if call('EXISTS', get_notify_key(token)) == 0 then notify_waiter(token, '0') end
end
