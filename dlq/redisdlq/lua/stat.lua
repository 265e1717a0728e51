-- Describes a sink, and checks the types of the keys that it is given.
--
-- Returns {} if it never had a record, else {count, the oldest record's at or '',
-- trimmed, hour, count, hour, count…}.
local wrong = wrong_type()
if wrong then return wrong end
if call('EXISTS', stream, meta) == 0 then return {} end

local function time_of(entry)
  return entry and entry[2][1] == 'failure' and string.match(entry[2][2], '^%S+') or ''
end

-- Redis reads an entry only whole, so a large record's time comes from its mark.
local function oldest()
  local mark = call('ZRANGEBYLEX', large, '-', '+', 'LIMIT', '0', '1')[1]
  local id, at = string.match(mark or '', '^%S+ (%S+) %d+ ?(.*)')
  local small = call('XRANGE', stream, '-', id and '(' .. id or '+', 'COUNT', '1')[1]
  if small or not id or call('XLEN', stream) == 0 then return time_of(small) end
  if at == '' then
    -- An earlier release wrote this mark. It gains its time if the server takes writes.
    at = time_of(call('XRANGE', stream, '-', '+', 'COUNT', '1')[1])
    if at ~= '' and redis.pcall('ZADD', large, '0', mark .. ' ' .. at) == 1 then call('ZREM', large, mark) end
  end
  return at
end

local hour, fields = math.floor(call('TIME')[1] / 3600), {'trimmed'}
-- The next hour too, for a client whose clock is a little ahead.
for h = hour - 24, hour + 1 do fields[#fields + 1] = h end
local counts = call('HMGET', meta, unpack(fields))
local reply = {call('XLEN', stream), oldest(), tonumber(counts[1]) or 0}
for i = 2, #fields do
  if counts[i] then reply[#reply + 1], reply[#reply + 2] = fields[i], tonumber(counts[i]) end
end
return reply
