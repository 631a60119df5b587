-- Poll a sale's waiting room for one buyer: enqueue a new buyer, and admit one who is within the free slots.
-- No command scans the queue, so the cost does not depend on its length. The script is idempotent.
-- Keys:      arrivals   hash of buyer -> arrival time; an absence does not remove the entry
--            queue      sorted set of the present buyers, by random priority or by arrival time
--            last_polls sorted set of the same buyers, by the time of their last poll
--            admissions sorted set of the admitted buyers, by the end of their admission
--            slots      sorted set of the admitted buyers, by the time their slot is released
-- Arguments: buyer; arrival (0: do not enqueue); priority, from 0 to 1; now; opens_at; capacity, the number
--            of buyers that the available units can serve; the end of an admission that starts now;
--            absent_before, the oldest poll time of a present buyer; the expiry time of the keys.
-- Result:    {'admitted', end time}, {'queued', arrival, position, queue length} or {'not_queued'}.
local arrivals, queue, last_polls, admissions, slots = unpack(KEYS)
local buyer, arrival, priority, now, opens_at, capacity, admitted_until, absent_before, expires_at = unpack(ARGV)
local call = redis.call

local function dequeue_buyer(buyer_id)
  call('ZREM', queue, buyer_id)
  call('ZREM', last_polls, buyer_id)
end

local function expire_keys_and_return(...)
  for _, key in ipairs(KEYS) do call('EXPIREAT', key, expires_at) end
  return {...}
end

local last_admission_end = tonumber(call('ZSCORE', admissions, buyer)) or 0
if last_admission_end > tonumber(now) then return {'admitted', last_admission_end} end

arrival = call('HGET', arrivals, buyer) or arrival
-- One arrival gives one admission. Otherwise an old ticket would return its buyer to the head of the queue.
if tonumber(arrival) <= last_admission_end then return {'not_queued'} end

-- Dequeue absent buyers, so that a closed tab blocks nobody. `arrivals` restores their position later.
for _, absent in ipairs(call('ZRANGE', last_polls, '-inf', absent_before, 'BYSCORE', 'LIMIT', 0, 100)) do
  dequeue_buyer(absent)
end
call('HSET', arrivals, buyer, arrival)
call('ZADD', queue, tonumber(arrival) < tonumber(opens_at) and priority or arrival, buyer)
call('ZADD', last_polls, now, buyer)

-- Free slots go to the head of the queue, not to the first buyer who polls.
local rank = call('ZRANK', queue, buyer)
if rank + call('ZCOUNT', slots, '(' .. now, '+inf') >= tonumber(capacity) then
  return expire_keys_and_return('queued', arrival, rank + 1, call('ZCARD', queue))
end
dequeue_buyer(buyer)
call('HDEL', arrivals, buyer)
call('ZADD', admissions, admitted_until, buyer)
call('ZADD', slots, admitted_until, buyer)
return expire_keys_and_return('admitted', tonumber(admitted_until))
