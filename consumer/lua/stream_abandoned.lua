#!lua flags=allow-oom
-- Looks for an entry whose worker is dead, and removes dead workers' names.
-- ARGV: 3 this call's sequence number, 4 min idle in ms, 5 "1" to take the entry
local minIdle = tonumber(ARGV[4])

-- Returns an idle entry of the consumer. A waiting one counts only if its due
-- time has been deleted, and the search for that is kept short.
local function idleEntry(consumer)
  local scheduled = consumer.name == WAITING and redis.call('ZCARD', waiting) or 0
  if scheduled >= consumer.pending then return end
  local limit = math.min(scheduled + 1, 1000)
  for _, pending in ipairs(redis.call('XPENDING', source, group, 'IDLE', minIdle, '-', '+', limit, consumer.name)) do
    if scheduled == 0 or not redis.call('ZSCORE', waiting, pending[1]) then return pending end
  end
end

return read(function()
  for _, consumer in ipairs(callOnGroup('XINFO', 'CONSUMERS', source, group)) do
    consumer = toTable(consumer)
    local name, idle = consumer.name, consumer.idle >= minIdle
    local ours = name:sub(1, 7) == 'parsec:'
    if consumer.pending == 0 then
      if ours and idle then redis.call('XGROUP', 'DELCONSUMER', source, group, name) end
    else
      local pending = idleEntry(consumer)
      if pending then
        reply[MORE] = 1
        if ARGV[5] == '0' then return end
        local wasAlone = ours and name ~= ALONE and name:sub(-6) == ':alone'
        reply[DEATHS] = wasAlone and 2 or 1
        claim(pending[1], ALONE, pending[4] + (wasAlone and 0 or 1))
        if consumer.pending == 1 and idle and name ~= ALONE then
          redis.call('XGROUP', 'DELCONSUMER', source, group, name)
        end
        return
      end
    end
  end
end)
