#!lua flags=allow-oom
-- Resets the idle time of the entries that are still this worker's, and returns
-- the positions, from 0, of the others.
-- ARGV: 3... entry ids
local others = {}
for i = 3, #ARGV do
  local ok, owner = isHeld(ARGV[i])
  if not ok then
    others[#others + 1] = i - 3
  elseif owner then
    redis.call('XCLAIM', source, group, owner, 0, ARGV[i], 'JUSTID')
  end
end
return others
