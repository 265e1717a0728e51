-- Deletes records and whole lineages.
--
-- ARGV[1] '1' to count them as trimmed
-- ARGV[2] the number of single records
-- then their ids, then the lineages
local wrong = wrong_type()
if wrong then return wrong end
local ids
if call('EXISTS', members) == 0 then
  ids = {unpack(ARGV, 3)}
else
  ids = {unpack(ARGV, 3, ARGV[2] + 2)}
  local lineages = {unpack(ARGV, ARGV[2] + 3)}
  local actual = roots_of(lineages)
  for i, listed in ipairs(bulk('HMGET', members, lineages)) do
    if actual[i] == lineages[i] then
      for id in string.gmatch(listed or lineages[i], '%S+') do ids[#ids + 1] = id end
    end
  end
end

local before = call('XLEN', stream)
bulk('XDEL', stream, ids)
local left = call('XLEN', stream)
if ARGV[1] == '1' and left < before then call('HINCRBY', meta, 'trimmed', before - left) end
if left == 0 then
  call('UNLINK', large, leases, due, notes, members, roots)
else
  forget(ids)
end
touch()
return 0
