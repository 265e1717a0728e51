-- Put in front of every stream script.
-- KEYS: 4 the ids of waiting entries (a sorted set, by due time),
--       5 when those first failed, if there is a limit on age (a hash, by id)
--
-- The consumer that a pending entry belongs to says what state it is in:
--   parsec:<worker>        a worker has it in hand
--   parsec:<worker>:alone  a worker recovered it and is running it alone
--   parsec:waiting         it failed, was put off or was given back, and is in KEYS[4]
local waiting, failing = KEYS[4], KEYS[5]
local ME = 'parsec:' .. worker
local ALONE = ME .. ':alone'
local WAITING = 'parsec:waiting'

-- Runs a command that asks about the group. A group that is gone has nothing.
local function callOnGroup(...)
  local answer = redis.pcall(...)
  if not answer.err then return answer end
  if answer.err:find('NOGROUP') or answer.err:find('no such key') then return {} end
  error(answer)
end

-- Turns a reply of alternating names and values into a table.
local function toTable(list)
  local record = {}
  for i = 1, #list, 2 do record[list[i]] = list[i + 1] end
  return record
end

local function ownerOf(id)
  local pending = callOnGroup('XPENDING', source, group, id, id, 1)[1]
  if pending then return pending[2], pending[4] end
end

-- Says whether this worker may settle an entry, under which name it holds it,
-- and its count. One deleted from the stream has neither: the worker has its only copy.
local function isHeld(id)
  local owner, count = ownerOf(id)
  if owner then return owner == ME or owner == ALONE, owner, count end
  return #redis.call('XRANGE', source, id, id) == 0
end

-- Hands an entry to owner and adds it to the reply. XCLAIM drops a deleted one.
local function claim(id, owner, count)
  local entry = redis.call('XCLAIM', source, group, owner, 0, id, 'RETRYCOUNT', count)[1]
  if entry then addToReply(id, count, entry[2]) else reply[LOST] = reply[LOST] + 1 end
end

-- Leaves an entry pending until due, with that count. Returns 1 if it turns out to be deleted.
local function leaveWaiting(id, due, count)
  if #redis.call('XCLAIM', source, group, WAITING, 0, id, 'JUSTID', 'RETRYCOUNT', count) == 0 then return 1 end
  redis.call('ZADD', waiting, due, id)
  return 0
end

-- Entries given back are due at times below this, in their order.
local GIVEN_BACK = 1000000
