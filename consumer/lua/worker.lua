-- Put in front of every stream and list script.
-- KEYS: 1 the source, 2 its delayed copies (a sorted set, by due time),
--       3 this worker's last turn at reading; then the form's own
-- ARGV: 1 the worker's name, 2 the group, or ""; then the script's own
local source, delayed, lastTurn = KEYS[1], KEYS[2], KEYS[3]
local worker, group = ARGV[1], ARGV[2]

-- A read stops once it has this many bytes.
local BUDGET = 8 * 1024 * 1024

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- The reply of a read starts with these. Then comes each message: its ref, how
-- often it has been handed out, and its strings behind their count.
local MORE = 1    -- 1 if another read would find something now
local DUE = 2     -- ms until the next retry, or -1
local LOST = 3    -- entries found deleted while pending
local CRASHED = 4 -- 1 if the message was being run alone when its worker died
local CURSOR = 5  -- where to watch from, if the source is drained
local reply, top = {0, -1, 0, 0, ''}, 5
local taken, bytes, largest = 0, 0, 0

local function give(ref, count, strings)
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
local function step(wanted)
  if taken >= wanted or bytes >= BUDGET then return 0 end
  if taken == 0 then return 1 end
  return math.min(wanted - taken, 16, math.ceil((BUDGET - bytes) / (largest + 1)))
end

-- Runs a read, unless the client is resending one that took something.
local function read(body)
  if tonumber(redis.call('GET', lastTurn) or 0) >= tonumber(ARGV[3]) then
    return redis.error_reply('REPEATED read')
  end
  local failure = body()
  if taken > 0 then redis.call('SET', lastTurn, ARGV[3], 'PX', TURN_LIFETIME) end
  return failure or reply
end

local function noteDue(schedule)
  if redis.call('EXISTS', schedule) == 0 then return end
  -- Longer waits are all alike to a reader, and need not fit its clock.
  local first = redis.call('ZRANGE', schedule, 0, 0, 'WITHSCORES')
  local wait = math.max(0, math.min(first[2] - now, 60000))
  if reply[DUE] < 0 or wait < reply[DUE] then reply[DUE] = wait end
end

-- Both now and ms were rounded down, and no retry may be early.
local function after(ms)
  return now + ms + 2
end

local function delay(ref, ms, copy)
  redis.call('ZADD', delayed, after(ms), cmsgpack.pack(ref, copy))
end

-- Passes the copies that are due to add, and forgets each once it is added.
local function promote(add)
  local moved = 0
  for _ = 1, 256 do
    local member = redis.call('ZRANGE', delayed, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not member then break end
    local _, copy = cmsgpack.unpack(member)
    add(copy)
    redis.call('ZREMRANGEBYRANK', delayed, 0, 0)
    moved = moved + #member
    if moved >= BUDGET then break end
  end
  noteDue(delayed)
end

-- Returns the refs that a release must keep, and the index of the next argument.
local function kept()
  local refs, rest = counted(3)
  local keep = {}
  for _, ref in ipairs(refs) do keep[ref] = true end
  return keep, rest
end
