-- Put in front of every stream and list script.
-- KEYS: 1 the source, 2 its delayed copies (a sorted set, by due time),
--       3 this worker's last read's sequence number; then the form's own
-- ARGV: 1 the worker's name, 2 the group, or ""; then the script's own
local source, delayed, lastSequence = KEYS[1], KEYS[2], KEYS[3]
local worker, group = ARGV[1], ARGV[2]

-- The reply of a read starts with these. Then comes each message: its ref, how
-- often it has been handed out, and its strings behind their count.
local MORE = 1    -- 1 if another read would find something now
local DUE = 2     -- ms until the next retry, or -1
local LOST = 3    -- entries found deleted while pending
local DEATHS = 4  -- 1 for a recovered message, or 2 if it was being run alone
local CURSOR = 5  -- where to watch from, if the source is drained
local FIRST_FAILED = 6 -- pairs of a ref and when its message first failed
local reply, top = {0, -1, 0, 0, '', {}}, 6
local taken, bytes, largest = 0, 0, 0

local function addToReply(ref, count, strings)
  local out, at, n = reply, top + 3, #strings
  local size = 16 * n -- even an empty string takes room
  out[at - 2] = ref
  out[at - 1] = count
  out[at] = n
  for i = 1, n do
    local s = strings[i]
    out[at + i] = s
    size = size + #s
  end
  top, taken, bytes = at + n, taken + 1, bytes + size
  if size > largest then largest = size end
end

-- How many to ask Redis for next. It cannot read by size, so a read goes in
-- small steps, which shrink as messages grow.
local function nextStepSize(wanted)
  if taken >= wanted or bytes >= MAX_READ_BYTES then return 0 end
  if taken == 0 then return 1 end
  return math.min(wanted - taken, 16, math.ceil((MAX_READ_BYTES - bytes) / (largest + 1)))
end

-- Runs a read, unless the client is resending one that took something.
local function read(body)
  if tonumber(redis.call('GET', lastSequence) or 0) >= tonumber(ARGV[3]) then
    return redis.error_reply('REPEATED read')
  end
  local failure = body()
  if taken > 0 then redis.call('SET', lastSequence, ARGV[3], 'PX', SEQUENCE_LIFETIME) end
  return failure or reply
end

local function noteDue(schedule)
  local wait = untilDue(schedule)
  if wait >= 0 and (reply[DUE] < 0 or wait < reply[DUE]) then reply[DUE] = wait end
end

-- Passes the delayed copies that are due to add.
local function moveDueCopies(add)
  takeDueCopies(delayed, 256, add)
  noteDue(delayed)
end

-- Returns the refs that a release must keep, and the index of the next argument.
local function refsToKeep()
  local refs, rest = countedArgs(3)
  local keep = {}
  for _, ref in ipairs(refs) do keep[ref] = true end
  return keep, rest
end
