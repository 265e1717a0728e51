-- Creates the registry if it is missing, records the format, and enters a sink.
--
-- KEYS[1] registry  hash: format, identity, "sink:<name>" -> number, "number:<number>" -> name
-- ARGV[1] the format version
-- ARGV[2] the identity for a new registry
-- ARGV[3] the sink, or '' for none
-- ARGV[4] the number it should get if that is free
-- ARGV[5], ARGV[6] the lowest and highest number
--
-- Returns the sink's number. It always writes, so that WAIT covers an entry made earlier.
local registry, sink = KEYS[1], ARGV[3]
local format = redis.call('HGET', registry, 'format') or ARGV[1]
if format ~= ARGV[1] and format ~= '1' then
  return redis.error_reply('FORMAT the store now has format version ' .. format .. '; upgrade Parsec')
end
redis.call('HSET', registry, 'format', ARGV[1])
redis.call('HSETNX', registry, 'identity', ARGV[2])
if sink == '' then return 0 end

local known = tonumber(redis.call('HGET', registry, 'sink:' .. sink))
if known then return known end
local lowest, span = tonumber(ARGV[5]), ARGV[6] - ARGV[5] + 1
for step = 0, span - 1 do
  local number = lowest + (ARGV[4] - lowest + step) % span
  if redis.call('HSETNX', registry, 'number:' .. number, sink) == 1 then
    redis.call('HSET', registry, 'sink:' .. sink, number)
    return number
  end
end
return redis.error_reply('ERR the store has its limit of ' .. span .. ' sinks')
