#!lua
-- Stores the copies that a channel's relay will deliver again.
-- KEYS: 1 its delayed copies
-- ARGV: for each: its ref, the delay in ms, the copy
for i = 1, #ARGV, 3 do
  delayCopy(KEYS[1], ARGV[i], ARGV[i + 1], {ARGV[i + 2]})
end
return 0
