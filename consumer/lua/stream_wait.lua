#!lua flags=allow-oom
-- Leaves entries pending until they are due again, and returns how many are deleted.
-- ARGV: 3... for each: its id, the delay in ms, its count when it was read,
--       the count to leave it with, when it first failed or ""
local lost = 0
for i = 3, #ARGV, 5 do
  local ok, owner, count = isHeld(ARGV[i])
  if ok and not owner then
    lost = lost + 1
  -- A higher count means that this is a repeat, and the next delivery has begun.
  elseif ok and count <= tonumber(ARGV[i + 2]) then
    if leaveWaiting(ARGV[i], after(ARGV[i + 1]), ARGV[i + 3]) == 1 then
      lost = lost + 1
    elseif ARGV[i + 4] ~= '' then
      redis.call('HSET', failing, ARGV[i], ARGV[i + 4])
    end
  end
end
return lost
