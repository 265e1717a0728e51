-- Leases the lineages of given records.
--
-- ARGV[1] the holder
-- ARGV[2] the lease's length in microseconds
-- then the ids
--
-- Returns the entries that exist, without their fields. One with no third part is
-- only its id, since Redis takes long to reply with a table.
local wrong = wrong_type()
if wrong then return wrong end
local entries = read_all({unpack(ARGV, 3)})

local holder, clock, lineages = ARGV[1], call('TIME'), roots_of(ids_of(entries))
local now, ends, value = tonumber(score(clock, 0)), score(clock, ARGV[2]), '0 ' .. holder
local held, timed, n = {}, {}, 0
for i, lease in ipairs(bulk('HMGET', leases, lineages)) do
  local root = lineages[i]
  if lease and holder_of(lease) ~= holder and tonumber(call('ZSCORE', due, root) or 0) > now then
    extra(entries[i])[4] = 1
  else
    held[n + 1], held[n + 2], timed[n + 1], timed[n + 2] = root, value, ends, root
    n = n + 2
  end
end
bulk('HSET', leases, held)
bulk('ZADD', due, timed)
describe(entries, lineages)
for i, entry in ipairs(entries) do entries[i] = entry[3] and {entry[1], {}, entry[3]} or entry[1] end
return entries
