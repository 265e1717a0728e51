#!lua flags=allow-oom
-- Renews the refs that are still this worker's, and returns the positions, from 0, of the others.
-- ARGV: 3... refs
local others = {}
for i = 3, #ARGV do
  if isHeld(ARGV[i]) then
    redis.call('ZADD', leases, now, ARGV[i])
  else
    others[#others + 1] = i - 3
  end
end
return others
