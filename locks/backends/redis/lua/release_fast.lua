-- The fast path of release.lua: a writer with no waiters, before common.lua defines its functions.
do
  local lock, token = KEYS[1], ARGV[1]
  if redis.pcall('EXISTS', lock .. ':queue') == 0 and redis.call('GET', lock) == token then
    redis.call('DEL', lock)
    redis.pcall('SET', lock .. ':released:' .. token, '', 'PX', '3000')
    return 1
  end
end
