-- Leases lineages that are free and due: first those that were leased before,
-- then those that never were, which all lie past the cursor in meta.
--
-- ARGV[1] the holder
-- ARGV[2] the lease's length in microseconds
-- ARGV[3], ARGV[4] the most lineages and bytes
--
-- Returns the oldest entry of each, or 0 if it found none but has not finished
-- looking, so that no call holds up the server for long.
local wrong = wrong_type()
if wrong then return wrong end
local clock, room, budget = call('TIME'), tonumber(ARGV[3]), tonumber(ARGV[4])
local entries, lineages, taken = {}, {}, {}

-- Returns whether there is room for another.
local function take(entry, root)
  local fields = entry[2]
  if fields[1] == 'failure' and fields[3] == 'data' then
    budget = budget - #fields[4]
  else
    for _, text in ipairs(fields) do budget = budget - #text - 32 end
  end
  entries[#entries + 1], lineages[#lineages + 1], taken[root] = entry, root, true
  room = budget > 0 and room - 1 or 0
  return room > 0
end

local vanished = {}
for _, root in ipairs(call('ZRANGEBYSCORE', due, '-inf', score(clock, 0), 'LIMIT', '0', ARGV[3])) do
  local _, oldest = living(root)
  if not oldest then
    vanished[#vanished + 1] = root
  elseif not take(oldest, root) then
    break
  end
end
if #vanished > 0 then forget(vanished) end

local start = call('HGET', meta, 'cursor') or '0-0'
local cursor, unfinished = start, true
for round = 1, 4 do
  if room == 0 or not unfinished then break end
  local found, onward = page(cursor, round == 1 and room or 500, budget)
  local candidates = roots_of(ids_of(found))
  for i, known in ipairs(bulk('ZMSCORE', due, candidates)) do
    cursor = found[i][1]
    if not known and not taken[candidates[i]] and not take(found[i], candidates[i]) then break end
  end
  if room > 0 then cursor, unfinished = onward or cursor, onward end
end
if cursor ~= start then call('HSET', meta, 'cursor', cursor) end

if #entries == 0 then return (unfinished or #vanished > 0) and 0 or entries end
return grant(entries, lineages, ARGV[1], clock, ARGV[2], false)
