#!lua flags=allow-oom
-- Swaps each value that is still this worker's for a delayed copy. That needs
-- no more room, so it may run on a full Redis, which lets the list drain.
-- ARGV: 3... for each: its ref, the delay in ms, 1, the copy
for i = 3, #ARGV, 4 do
  if isHeld(ARGV[i]) then
    delayCopy(delayed, ARGV[i], ARGV[i + 1], {ARGV[i + 3]})
    forget(ARGV[i])
  end
end
return 0
