#!lua flags=allow-oom
-- Reads waiting entries that are due, then new ones.
-- ARGV: 3 this call's sequence number, 4 how many, 5 "0" to leave new entries alone,
--       6 "0" to leave retries alone; entries that were given back are always read
return read(function()
  local wanted = tonumber(ARGV[4])
  local probe = redis.pcall('XPENDING', source, group, '-', '+', 1)
  if probe.err then return probe end
  moveDueCopies(function(copy) redis.call('XADD', source, '*', unpack(copy)) end)

  local dueBy = ARGV[6] == '1' and now or GIVEN_BACK
  for _, id in ipairs(redis.call('ZRANGE', waiting, '-inf', dueBy, 'BYSCORE', 'LIMIT', 0, wanted)) do
    if nextStepSize(wanted) == 0 then break end
    local owner, count = ownerOf(id)
    if owner == WAITING then claim(id, ME, count + 1) end
    redis.call('ZREM', waiting, id)
    local firstFailed = redis.call('HGET', failing, id)
    if firstFailed then
      table.insert(reply[FIRST_FAILED], id)
      table.insert(reply[FIRST_FAILED], firstFailed)
      redis.call('HDEL', failing, id)
    end
  end
  noteDue(waiting)
  if ARGV[5] == '0' then return end

  while nextStepSize(wanted) > 0 do
    local n = nextStepSize(wanted)
    local streams = redis.call('XREADGROUP', 'GROUP', group, ME, 'COUNT', n, 'STREAMS', source, '>')
    local entries = streams and streams[1][2] or {}
    for i = 1, #entries do addToReply(entries[i][1], 1, entries[i][2]) end
    if #entries < n then
      for _, info in ipairs(redis.call('XINFO', 'GROUPS', source)) do
        info = toTable(info)
        if info.name == group then reply[CURSOR] = info['last-delivered-id'] end
      end
      return
    end
  end
  reply[MORE] = 1
end)
