#!lua
-- Adds each dead letter that is still there to its source, and then removes it.
-- Returns how many it removed. A write that fails ends the script first.
-- KEYS: 1 the dead-letter key, 2 the source, unless the letters are there already
-- ARGV: 1 "stream" or "list", then for each: its id or value, and the strings to
--       add behind their count
local dead, source = KEYS[1], KEYS[2]
local moved, i = 0, 2
while i <= #ARGV do
  local ref, letter = ARGV[i], nil
  letter, i = countedArgs(i + 1)
  if ARGV[1] == 'stream' then
    if #redis.call('XRANGE', dead, ref, ref) > 0 then
      if source then redis.call('XADD', source, '*', unpack(letter)) end
      moved = moved + redis.call('XDEL', dead, ref)
    end
  elseif redis.call('LPOS', dead, ref, 'RANK', -1) then
    if source then redis.call('LPUSH', source, letter[1]) end
    moved = moved + redis.call('LREM', dead, -1, ref)
  end
end
return moved
