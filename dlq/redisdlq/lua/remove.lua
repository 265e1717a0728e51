-- Deletes records and whole lineages.
--
-- ARGV[1] the number of single records
-- then their ids, then the lineages
local wrong = wrong_type()
if wrong then return wrong end
local ids
if call('EXISTS', members) == 0 then
  ids = {unpack(ARGV, 2)}
else
  ids = {unpack(ARGV, 2, ARGV[1] + 1)}
  local lineages = {unpack(ARGV, ARGV[1] + 2)}
  local actual = roots_of(lineages)
  for i, listed in ipairs(bulk('HMGET', members, lineages)) do
    if actual[i] == lineages[i] then
      for id in string.gmatch(listed or lineages[i], '%S+') do ids[#ids + 1] = id end
    end
  end
end

bulk('XDEL', stream, ids)
if call('XLEN', stream) == 0 then
  call('UNLINK', large, leases, due, notes, members, roots)
else
  forget(ids)
end
touch()
return 0
