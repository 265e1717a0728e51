#!lua
-- Writes the dead letter of each entry that is still this worker's, then
-- acknowledges them. A write that fails ends the script first.
-- KEYS: 5 the dead-letter stream
-- ARGV: 3... for each: its id, the letter's strings behind their count
local written, i = {}, 3
while i <= #ARGV do
  local id, last = ARGV[i], i + 1 + ARGV[i + 1]
  if mine(id) then
    redis.call('XADD', KEYS[5], '*', unpack(ARGV, i + 2, last))
    written[#written + 1] = id
  end
  i = last + 1
end
if #written > 0 then redis.call('XACK', source, group, unpack(written)) end
return 0
