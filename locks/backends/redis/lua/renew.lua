-- Restart the holder's lease. Renewals do not accumulate.
-- Arguments: the token; its fencing token, which later ones must exceed.
-- Result: 1, or 0 if the token does not hold the lock.
if not is_caller_holder() then return 0 end
local lease_ms = get_lease_ms(caller)
-- During a slot migration the key may be on the other node. A second copy would make MIGRATE fail.
local stored_fence = tonumber(redis.pcall('GET', last_fence))
if stored_fence then store_fence(math.max(ARGV[2], stored_fence), lease_ms) end
start_lease(caller, lease_ms)
return 1
