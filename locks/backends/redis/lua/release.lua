-- Release the lock or leave its queue, and hand the lock to the next waiter.
-- Argument: the token.
-- Result: 1 if the token held the lock until its release, else 0.
local receipt = lock .. ':released:' .. caller
if not is_caller_holder() then
  leave_queue(caller)
  -- A cancelled task's acquire.lua may still be in transit on another connection. This marker rejects it.
  call('SET', lock .. ':cancelled:' .. caller, '', 'PX', '3000')
  return call('EXISTS', receipt)
end
remove_holder()
-- The source of a slot migration rejects commands on keys that it lacks. The waiters then acquire by polling.
pcall(function()
  -- The receipt lets a retry, after a lost reply, report a release instead of a lost lock.
  call('SET', receipt, '', 'PX', '3000')
  hand_off(find_first_live_waiter())
end)
return 1
