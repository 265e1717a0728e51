#!lua flags=allow-oom
-- Looks for an entry whose worker is dead, and removes dead workers' names.
-- ARGV: 3 this turn, 4 min idle in ms, 5 "1" to take the entry
return read(function()
  local minIdle = tonumber(ARGV[4])
  for _, consumer in ipairs(ask('XINFO', 'CONSUMERS', source, group)) do
    consumer = named(consumer)
    local name, idle = consumer.name, consumer.idle >= minIdle
    local ours = name:sub(1, 7) == 'parsec:'
    if consumer.pending == 0 then
      if ours and idle then redis.call('XGROUP', 'DELCONSUMER', source, group, name) end
    -- Waiting entries count as abandoned only if their schedule has been deleted.
    elseif name ~= WAITING or redis.call('EXISTS', waiting) == 0 then
      local pending = redis.call('XPENDING', source, group, 'IDLE', minIdle, '-', '+', 1, name)[1]
      if pending then
        reply[MORE] = 1
        if ARGV[5] == '0' then return end
        local crashed = ours and name ~= ALONE and name:sub(-6) == ':alone'
        reply[CRASHED] = crashed and 1 or 0
        claim(pending[1], ALONE, pending[4] + 1 - reply[CRASHED])
        if consumer.pending == 1 and idle and name ~= ALONE then
          redis.call('XGROUP', 'DELCONSUMER', source, group, name)
        end
        return
      end
    end
  end
end)
