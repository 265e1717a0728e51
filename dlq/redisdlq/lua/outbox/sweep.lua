-- Frees what has run out. Keys are given no expiry, because a volatile-* eviction
-- policy may take any key that has one.
local WRITER_LIFETIME, NOTICE_LIFETIME, SWEEP_LIMIT = 660e6, 60e6, 2000

-- Removes the lowest members of a sorted set, up to a score, and returns them
-- and the highest of their scores.
local function take_until(key, score)
  local taken = call('ZRANGEBYSCORE', key, '-inf', digits(score), 'WITHSCORES', 'LIMIT', '0', SWEEP_LIMIT)
  local members = {}
  for i = 1, #taken, 2 do members[#members + 1] = taken[i] end
  bulk('ZREM', key, members)
  return members, taken[#taken]
end

-- Unique ids run out by the callers' time, and all else by the server's. It
-- returns whether it changed anything.
local function sweep(now, callers_now)
  local expired, forgotten = take_until(expiries, now), take_until(uniques, callers_now)
  for _, member in ipairs(expired) do
    local name = sub(member, 2)
    if sub(member, 1, 1) == 'w' then
      call('HDEL', writers, name)
    else
      call('HDEL', entries, name)
      call('ZREM', versions, name)
    end
  end
  local _, newest_dropped = take_until(notices, now - NOTICE_LIFETIME)
  if newest_dropped then call('HSET', meta, 'dropped', digits(newest_dropped)) end
  return #expired + #forgotten > 0 or newest_dropped ~= nil
end

-- Enters an entry, in its stored form, in versions and expiries.
local function index_entry(name, stored)
  local version, expiry = decode('>I8I8', stored)
  call('ZADD', versions, digits(version), name)
  if expiry > 0 then call('ZADD', expiries, digits(expiry), 'e' .. name) else call('ZREM', expiries, 'e' .. name) end
  return version
end
