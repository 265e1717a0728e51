#!lua flags=allow-oom
-- Removes the copies that are due. Returns the ms until the next, or -1, and
-- then the ref and value of each.
-- KEYS: 1 a channel relay's delayed copies
-- ARGV: 1 how many
local reply = {-1}
takeDueCopies(KEYS[1], tonumber(ARGV[1]), function(copy, ref)
  table.insert(reply, ref)
  table.insert(reply, copy[1])
end)
reply[1] = untilDue(KEYS[1])
return reply
