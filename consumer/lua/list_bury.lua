#!lua
-- Writes the dead letter of each value that is still this worker's, then
-- forgets them. A write that fails ends the script first.
-- KEYS: 6 the dead-letter list
-- ARGV: 3... for each: its ref, 1, the letter
local refs, letters = {}, {}
for i = 3, #ARGV, 3 do
  if mine(ARGV[i]) then
    refs[#refs + 1] = ARGV[i]
    letters[#refs] = ARGV[i + 2]
  end
end
if #refs > 0 then
  redis.call('LPUSH', KEYS[6], unpack(letters))
  forget(unpack(refs))
end
return 0
