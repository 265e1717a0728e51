#!lua
-- Writes the dead letter of each value that is still this worker's, then
-- forgets them. A write that fails ends the script first.
-- KEYS: 6 the dead-letter list
-- ARGV: 3... for each: its ref, the letter
local refs, letters = {}, {}
for i = 3, #ARGV, 2 do
  if isHeld(ARGV[i]) then
    refs[#refs + 1] = ARGV[i]
    letters[#refs] = ARGV[i + 1]
  end
end
if #refs > 0 then
  redis.call('LPUSH', KEYS[6], unpack(letters))
  forget(unpack(refs))
end
return 0
