#!lua flags=allow-oom
-- Gives back this worker's entries, with their delivery taken off Redis's
-- count, and returns how many are deleted.
-- ARGV: 3... the ids to keep, behind their count; then the ids of unfinished entries
local keep, rest = refsToKeep()
local lost = 0
-- A heartbeat takes a deleted entry off the pending list, so only its worker knows of it.
for i = rest, #ARGV do
  local ok, owner = isHeld(ARGV[i])
  if ok and not owner then lost = lost + 1 end
end
for _, name in ipairs({ALONE, ME}) do
  local entries, keeps = callOnGroup('XPENDING', source, group, '-', '+', GIVEN_BACK, name), false
  for i, pending in ipairs(entries) do
    if keep[pending[1]] then
      keeps = true
    else
      lost = lost + leaveWaiting(pending[1], i, math.max(pending[4] - 1, 0))
    end
  end
  -- This fails only if the group is gone, and the name with it.
  if not keeps then redis.pcall('XGROUP', 'DELCONSUMER', source, group, name) end
end
redis.call('DEL', lastSequence)
return lost
