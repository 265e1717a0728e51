#!lua flags=allow-oom
-- Looks for a value whose worker is dead.
-- ARGV: 3 this call's sequence number, 4 min idle in ms, 5 "1" to take the value
return read(function()
  local ref = redis.call('ZRANGE', leases, '-inf', now - ARGV[4], 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not ref then return end
  reply[MORE] = 1
  if ARGV[5] == '0' then return end
  local value = redis.call('HGET', held, ref)
  forget(ref)
  if not value then return end
  local aloneWith, first = ref:match('^(.*)/(.*)$')
  reply[DEATHS] = aloneWith and aloneWith ~= worker and 2 or 1
  ref = worker .. '/' .. (first or ref)
  redis.call('HSET', held, ref, value)
  redis.call('ZADD', leases, now, ref)
  addToReply(ref, 2, {value})
end)
