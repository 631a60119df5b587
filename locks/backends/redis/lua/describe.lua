-- Other libraries also name keys `lock:{...}`. Only a value in this library's token format is listed or evicted.
local function is_own_token(value)
  return type(value) == 'string' and string.match(value, '^[rw]:%d+:%d+:' .. string.rep('%x', 32) .. ':%d+:')
end

-- Return {token, age in ms or -1, remaining lease in ms or -1, the reason that it is stale or ''}.
-- A fencing token is at least the server's clock at the grant, so the age is never overstated.
local function describe_holder(token)
  local fence, ttl_ms
  if is_reader(token) then
    fence, ttl_ms = call('HGET', reader_fences, token), call('ZSCORE', readers, token) - now_ms
  else
    fence, ttl_ms = call('GET', last_fence), call('PTTL', lock)
  end
  local age_ms = fence and math.max(0, now_ms - fence / 1000) or -1
  local stale = ''
  if ttl_ms == -1 then
    stale = 'no_expiry'
  elseif not fence and ttl_ms > tonumber(get_lease_ms(token)) then
    stale = 'silent'
  elseif age_ms > tonumber(string.match(token, '^[rw]:%d+:(%d+):')) then
    stale = 'too_long'
  end
  return {token, age_ms, ttl_ms, stale}
end
