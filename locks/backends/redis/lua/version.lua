-- The start of every script. Redis 7 added this constant; an ACL may deny INFO.
if not redis.REDIS_VERSION_NUM then return redis.error_reply('OLDVERSION Redis 7 or later is required') end
