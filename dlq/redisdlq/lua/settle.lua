-- Renews or releases leases.
--
-- ARGV[1] the holder
-- then, for each change: the lineage, '1' to release it, the microseconds until
-- a renewed lease ends, and its new note or ''
--
-- Returns the lineages that are not leased to the holder.
local wrong = wrong_type()
if wrong then return wrong end
local clock, lineages = call('TIME'), {}
for a = 2, #ARGV, 4 do lineages[#lineages + 1] = ARGV[a] end

local lost, released, timed, noted = {}, {}, {}, {}
for i, lease in ipairs(bulk('HMGET', leases, lineages)) do
  local root, release, offset, note = unpack(ARGV, i * 4 - 2, i * 4 + 1)
  if holder_of(lease) == ARGV[1] then
    if release == '1' then
      released[#released + 1] = root
    else
      timed[#timed + 1], timed[#timed + 2] = score(clock, offset), root
    end
    if note ~= '' then noted[#noted + 1], noted[#noted + 2] = root, note end
  else
    lost[#lost + 1] = root
  end
end
bulk('ZADD', due, timed)
bulk('ZREM', due, released)
bulk('HDEL', leases, released)
bulk('HSET', notes, noted)
touch()
return lost
