-- Release the named bare locks that the token holds.
-- Arguments: the names, separated by newlines; the token.
-- Result: how many the token held.
local keys, owned_keys, token = {}, {}, ARGV[2]
for name in string.gmatch(ARGV[1], '[^\n]+') do keys[#keys + 1] = 'bare-lock:' .. name end
for index, owner in ipairs(redis.call('MGET', unpack(keys))) do
  if owner == token then owned_keys[#owned_keys + 1] = keys[index] end
end
if owned_keys[1] then redis.call('DEL', unpack(owned_keys)) end
return #owned_keys
