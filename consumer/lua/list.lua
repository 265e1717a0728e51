-- Put in front of every list script.
-- KEYS: 4 the values that workers hold (a hash, by ref),
--       5 when each ref was last renewed (a sorted set)
--
-- A ref starts with its worker's name, so only that worker can settle it:
--   <worker>_<sequence>_<n>      a worker has it in hand; sorts in the list's order
--   <worker>/<the first ref> a worker recovered it and is running it alone
local held, leases = KEYS[4], KEYS[5]

local function isHeld(ref)
  return redis.call('HEXISTS', held, ref) == 1
end

local function forget(...)
  redis.call('HDEL', held, ...)
  redis.call('ZREM', leases, ...)
end
