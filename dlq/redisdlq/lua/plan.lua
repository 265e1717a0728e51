-- Follows small.lua, and says how far a scan may read. The client reads the entries
-- itself, because passing them through Lua costs several times as much.
--
-- ARGV[1], ARGV[2] the ids that the range lies between; '' is no bound
-- ARGV[3] '1' for newest first
-- ARGV[4], ARGV[5] the most records and bytes
--
-- Returns {the id to stop at or '', 1 if the range goes on past it, 1 if the sink
-- has notes, its newest id if it has records and none is large, else ''}.
local after, before, reverse = ARGV[1], ARGV[2], ARGV[3] == '1'
local stop, beyond = stop_for(after, before, reverse, tonumber(ARGV[4]), tonumber(ARGV[5]))
if stop and not beyond then
  if reverse then before = stop else after = stop end
  beyond = call('XRANGE', stream, after == '' and '-' or '(' .. after, before == '' and '+' or '(' .. before, 'COUNT', '1')[1]
end
return {stop or '', beyond and 1 or 0, call('EXISTS', notes), ''}
