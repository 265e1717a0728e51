#!lua
-- Stores a delayed copy of each entry that is still this worker's, then acknowledges it.
-- ARGV: 3... for each: its id, the delay in ms, the copy's strings behind their count
local i = 3
while i <= #ARGV do
  local id, ms = ARGV[i], ARGV[i + 1]
  local copy
  copy, i = countedArgs(i + 2)
  if isHeld(id) then
    delayCopy(delayed, id, ms, copy)
    redis.call('XACK', source, group, id)
  end
end
return 0
