#!lua
-- Writes the dead letter of each entry that is still this worker's, then
-- acknowledges them. A write that fails ends the script first.
-- KEYS: 6 the dead-letter stream
-- ARGV: 3... for each: its id, how many strings its letter has, and the first of
--       them behind their count; the rest are as in the letter before
local ids, i = {}, 3
while i <= #ARGV do
  ids[#ids + 1] = ARGV[i]
  i = i + 3 + ARGV[i + 2]
end

-- Entries mostly fail in their order, so one question covers nearly all.
local pending = callOnGroup('XPENDING', source, group, ids[1], ids[#ids], #ids, ME)
local known, written, letter = {}, {}, {}
for n = 1, #pending do known[pending[n][1]] = true end

i = 3
for _, id in ipairs(ids) do
  local length, given = tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2])
  for n = 1, given do letter[n] = ARGV[i + 2 + n] end
  i = i + 3 + given
  if known[id] or isHeld(id) then
    redis.call('XADD', KEYS[6], '*', unpack(letter, 1, length))
    written[#written + 1] = id
  end
end
if #written > 0 then redis.call('XACK', source, group, unpack(written)) end
return 0
