-- Argument: an empty token.
-- Result: the number of live waiters, then a description of each holder.
-- pcall returns an error table, with no array items, for another library's key of a different type.
local unexpired = '(' .. format_integer(now_ms)
local result = {tonumber(redis.pcall('ZCOUNT', heartbeats, unexpired, '+inf')) or 0}
local writer = redis.pcall('GET', lock)
if is_own_token(writer) then result[2] = describe_holder(writer) end
for _, token in ipairs(redis.pcall('ZRANGE', readers, unexpired, '+inf', 'BYSCORE')) do
  if is_own_token(token) then result[#result + 1] = describe_holder(token) end
end
return result
