#!lua flags=allow-oom
-- Moves values from the list's right end into this worker's hands.
-- ARGV: 3 this call's sequence number, 4 how many
return read(function()
  local wanted = tonumber(ARGV[4])
  -- A key of the wrong type must fail the script before anything is popped.
  redis.call('HLEN', held)
  redis.call('ZCARD', leases)
  moveDueCopies(function(copy) redis.call('LPUSH', source, copy[1]) end)

  local prefix, stamp = string.format('%s_%012d_', worker, ARGV[3]), string.format('%d', now)
  local values, stamps = {}, {}
  reply[MORE] = 1
  while reply[MORE] == 1 and nextStepSize(wanted) > 0 do
    local n = nextStepSize(wanted)
    local popped = redis.call('RPOP', source, n) or {}
    for i = 1, #popped do
      local ref, at = string.format('%s%03d', prefix, taken), 2 * taken
      values[at + 1], values[at + 2] = ref, popped[i]
      stamps[at + 1], stamps[at + 2] = stamp, ref
      addToReply(ref, 1, {popped[i]})
    end
    if #popped < n then reply[MORE], reply[CURSOR] = 0, 'end' end
  end
  if taken > 0 then
    redis.call('HSET', held, unpack(values))
    redis.call('ZADD', leases, unpack(stamps))
  end
end)
