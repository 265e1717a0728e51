-- Put in front of every script that deals in due times. A schedule is a sorted
-- set whose scores are due times, in Unix ms by Redis's clock.

-- A read stops once it has this many bytes.
local MAX_READ_BYTES = 8 * 1024 * 1024

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Both now and ms were rounded down, and no retry may be early.
local function after(ms)
  return now + ms + 2
end

-- Returns the ms until the first member is due, or -1 if there is none.
local function untilDue(schedule)
  local first = redis.call('ZRANGE', schedule, 0, 0, 'WITHSCORES')[2]
  -- Longer waits are all alike to a reader, and need not fit its clock.
  return first and math.max(0, math.min(first - now, 60000)) or -1
end

-- Stores a copy, which is a list of strings. The ref keeps equal copies apart.
local function delayCopy(schedule, ref, ms, copy)
  redis.call('ZADD', schedule, after(ms), cmsgpack.pack(ref, copy))
end

-- Passes up to limit copies that are due to add, and removes each once it is added.
local function takeDueCopies(schedule, limit, add)
  local moved = 0
  for _ = 1, limit do
    local member = redis.call('ZRANGE', schedule, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not member then break end
    local ref, copy = cmsgpack.unpack(member)
    add(copy, ref)
    redis.call('ZREMRANGEBYRANK', schedule, 0, 0)
    moved = moved + #member
    if moved >= MAX_READ_BYTES then break end
  end
end
