-- Writes entries, and says what has changed. With nothing to write or to sweep, it writes nothing.
--
-- ARGV[1] the version that the entries must be above
-- ARGV[2] '1' for notices
-- ARGV[3] the cursor, "<generation> <seq>", or ''
-- ARGV[4] the writer whose rows need no notices, or ''
-- then, for each write: the name, the value, the version expected or -1, and the
-- microseconds that it lasts or 0
--
-- Returns {the time, the new versions, the entries, the next version to ask above,
-- the notices, the next cursor, 1 if notices were missed, 1 if there is more}.
-- An entry is {name, version, microseconds left, value}.
local PAGE, PAGE_BYTES = 1000, 8 * 2 ^ 20
local now = microseconds()
local version, first_version, seq, lag, generation, writer, alone_after =
  unpack(call('HMGET', meta, 'version', 'first_version', 'seq', 'lag', 'generation', 'writer', 'alone_after'))
version, first_version, seq = tonumber(version or 0), tonumber(first_version or 0), tonumber(seq or 0)
local changed = sweep(now, now - (lag or 0))

-- Returns the version, expiry and stored form of an entry that has not run out.
local function live(name)
  local stored = call('HGET', entries, name)
  if not stored then return 0 end
  local its_version, expiry = decode('>I8I8', stored)
  if expiry ~= 0 and expiry <= now then return 0 end
  return its_version, expiry, stored
end

local written = {}
for a = 5, #ARGV, 4 do
  local name, expected, ttl, new_version = ARGV[a], tonumber(ARGV[a + 2]), tonumber(ARGV[a + 3]), 0
  if expected == -1 or expected == live(name) then
    -- Versions follow the clock, as seqs do.
    if version == 0 then first_version = now end
    version, changed = math.max(version + 1, now), true
    new_version = version
    local stored = encode('>I8I8', version, ttl > 0 and math.min(now + ttl, 2 ^ 53) or 0) .. ARGV[a + 1]
    call('HSET', entries, name, stored)
    index_entry(name, stored)
  end
  written[#written + 1] = new_version
end
if changed then save('version', digits(version), 'first_version', digits(first_version)) end

local found, reached, more = {}, version, false
local since = tonumber(ARGV[1])
if since > 0 and since < first_version then
  reached = 0 -- the entries that the caller has seen are lost
elseif since < version then
  local budget, newer = PAGE_BYTES, call('ZRANGEBYSCORE', versions, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', '0', PAGE + 1)
  for i = 1, #newer, 2 do
    if i > 2 * PAGE or budget <= 0 then
      reached, more = tonumber(newer[i - 1]), true
      break
    end
    local its_version, expiry, stored = live(newer[i])
    if stored then
      found[#found + 1] = {newer[i], its_version, expiry > 0 and expiry - now or 0, sub(stored, 17)}
      budget = budget - #stored
    end
  end
end

local lanes, cursor, missed = {}, '', false
if ARGV[2] == '1' then
  local its_generation, its_seq = string.match(ARGV[3], '^(%d+) (%d+)$')
  its_seq = tonumber(its_seq)
  missed = ARGV[3] ~= '' and (its_generation ~= generation or its_seq > seq or its_seq < tonumber(call('HGET', meta, 'dropped') or 0))
  -- The last writer has put every row after alone_after.
  if its_seq and not missed and its_seq < seq and (ARGV[4] == '' or ARGV[4] ~= writer or its_seq < tonumber(alone_after)) then
    local newer = call('ZRANGEBYSCORE', notices, '(' .. digits(its_seq), '+inf', 'WITHSCORES', 'LIMIT', '0', 4 * PAGE)
    for i = 1, #newer, 2 do lanes[#lanes + 1] = newer[i] end
    if #lanes == 4 * PAGE then seq, more = tonumber(newer[#newer]), true end
  end
  cursor = generation .. ' ' .. digits(seq)
end
return {now, written, found, reached, lanes, cursor, missed and 1 or 0, more and 1 or 0}
