#!lua flags=allow-oom
-- Leaves failed entries pending until their retry, and returns how many are deleted.
-- ARGV: 3... for each: its id, the delay in ms, its count when it was read
local lost = 0
for i = 3, #ARGV, 3 do
  local ok, owner, count = mine(ARGV[i])
  if ok and not owner then
    lost = lost + 1
  -- A higher count means that this is a repeat, and the next delivery has begun.
  elseif ok and count <= tonumber(ARGV[i + 2]) then
    lost = lost + putAside(ARGV[i], after(ARGV[i + 1]))
  end
end
return lost
