-- Counts the messages in a sink's lanes.
--
-- ARGV[1] the sink
-- ARGV[2] the first tenant that may be returned
-- ARGV[3] the most tenants
--
-- Returns 1 if there are more, and then for each lane: its name, its count and
-- when its oldest message was accepted.
local prefix, room = 'l' .. ARGV[1], tonumber(ARGV[3])
local reply, from, last_tenant = {0}, '[' .. prefix .. ARGV[2], nil
-- A tenant may start with any byte, so the range ends at the next possible sink.
local to = '(' .. sub(prefix, 1, -2) .. '\1'

while true do
  local member = call('ZRANGEBYLEX', index, from, to, 'LIMIT', '0', '1')[1]
  if not member then return reply end
  local lane, tenant = sub(member, 1, -10), sub(member, 1, -11)
  if tenant ~= last_tenant then
    if room == 0 then
      reply[1] = 1
      return reply
    end
    last_tenant, room = tenant, room - 1
  end
  -- The lane's first member is its oldest fresh message, if it has one.
  local oldest, waiting = sub(member, -8), first(lane .. 'w')
  if waiting and number_of(waiting, #waiting - 7) < number_of(oldest) then oldest = sub(waiting, -8) end
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = sub(lane, 2), count(lane), accepted(oldest)
  from = '(' .. lane .. '\255'
end
