-- Remove one holder, and hand the lock to the next waiter.
-- Arguments: the holder's token; 1 to remove it only if it is still stale.
-- Result: 1 if it was removed, else 0.
if not (is_own_token(caller) and is_caller_holder()) then return 0 end
if ARGV[2] == '1' and describe_holder(caller)[4] == '' then return 0 end
-- Delete any unread handoff message, which would admit this holder together with the next one.
call('DEL', get_notify_key(caller))
remove_holder()
hand_off(find_first_live_waiter())
return 1
