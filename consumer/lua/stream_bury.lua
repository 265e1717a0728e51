#!lua
-- Writes the dead letter of each entry that is still this worker's, then
-- acknowledges them. A write that fails ends the script first.
-- KEYS: 5 the dead-letter stream
-- ARGV: 3... for each: its id, the letter's strings behind their count
local ids, starts, i = {}, {}, 3
while i <= #ARGV do
  ids[#ids + 1] = ARGV[i]
  starts[#ids] = i
  i = i + 2 + ARGV[i + 1]
end
starts[#ids + 1] = i

-- Entries mostly fail in their order, so one question covers nearly all.
local known, written = {}, {}
for _, pending in ipairs(ask('XPENDING', source, group, ids[1], ids[#ids], #ids, ME)) do
  known[pending[1]] = true
end
for n, id in ipairs(ids) do
  if known[id] or mine(id) then
    redis.call('XADD', KEYS[5], '*', unpack(ARGV, starts[n] + 2, starts[n + 1] - 1))
    written[#written + 1] = id
  end
end
if #written > 0 then redis.call('XACK', source, group, unpack(written)) end
return 0
