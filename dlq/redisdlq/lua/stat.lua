-- Describes a sink, and checks the types of the keys that it is given.
--
-- Returns {} if it never had a record, else {count, the oldest record's at or '',
-- trimmed, hour, count, hour, count…}.
local wrong = wrong_type()
if wrong then return wrong end
if call('EXISTS', stream, meta) == 0 then return {} end

local oldest = call('XRANGE', stream, '-', '+', 'COUNT', '1')[1]
local hour, fields = math.floor(call('TIME')[1] / 3600), {'trimmed'}
-- The next hour too, for a client whose clock is a little ahead.
for h = hour - 24, hour + 1 do fields[#fields + 1] = h end
local counts = call('HMGET', meta, unpack(fields))
local reply = {call('XLEN', stream), oldest and oldest[2][1] == 'failure' and string.match(oldest[2][2], '^%S+') or '', tonumber(counts[1]) or 0}
for i = 2, #fields do
  if counts[i] then reply[#reply + 1], reply[#reply + 2] = fields[i], tonumber(counts[i]) end
end
return reply
