#!lua flags=allow-oom
-- Leaves failed entries pending until their retry, and returns how many are deleted.
-- ARGV: 3... for each: its id, the delay in ms
local lost = 0
for i = 3, #ARGV, 2 do
  local ok, owner = mine(ARGV[i])
  if ok then
    lost = lost + (owner and putAside(ARGV[i], after(ARGV[i + 1])) or 1)
  end
end
return lost
