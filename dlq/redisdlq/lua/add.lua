-- Appends records, once for each writer and sequence number. It has only two
-- keys when no record is large or has a lineage, and nothing is trimmed.
--
-- ARGV[1] the writer's field in meta, which holds "<sequence> <Unix second> <reply>"
-- ARGV[2] the sequence number, in 19 digits
-- ARGV[3] the lowest n of this sink's ids
-- ARGV[4] the capacity; 0 for none, -1 to do no more than recognise a repeat
-- ARGV[5] the length to trim to, or 0
-- ARGV[6] the holder whose leases the records need, or ''
-- ARGV[7] "<hour>:<count>" for each run of records of one hour
-- ARGV[8] each record's lineage or '-', joined by spaces; '' if none has one
-- then, for each record: at, attempts, reason, error, data
--
-- Returns "<first id> <count> <positions left out>…", or '' if it kept nothing.
-- The ids are consecutive.
local IDS_PER_MS, LARGE_BYTES, KEY_SECONDS, TRIM_LIMIT = 1000, 4096, 600, 10000
local writer, sequence, max_len, holder = ARGV[1], ARGV[2], ARGV[5], ARGV[6]
local lowest, capacity = tonumber(ARGV[3]), tonumber(ARGV[4])

local wrong = large and wrong_type()
if wrong then return wrong end
local state, length, clock = call('HMGET', meta, writer, 'last', 'swept'), call('XLEN', stream), call('TIME')
local second = tonumber(clock[1])
local hour = math.floor(second / 3600)

if state[1] then
  local previous = string.sub(state[1], 1, 19)
  if previous == sequence then
    local reply = string.match(state[1], '^%d+ %d+ (.*)')
    call('HSET', meta, writer, sequence .. ' ' .. clock[1] .. ' ' .. reply)
    return reply
  elseif previous > sequence then
    return redis.error_reply('STALE its writer has since made a later write')
  end
end

-- Choose the records: the first `last`, but for those in `skip`.
local last, lineages, families, skip, skipped = (#ARGV - 8) / 5, {}, {}, {}, {}
if capacity ~= 0 then last = math.min(last, capacity - length) end
if ARGV[8] ~= '' then
  local i, allowed = 0, {}
  for root in string.gmatch(ARGV[8], '%S+') do
    i = i + 1
    if i <= last and root ~= '-' then
      if not families[root] then
        local ids, _, gone = living(root)
        families[root] = ids
        bulk('HDEL', roots, gone)
        allowed[root] = holder == '' or #families[root] > 0 and parse_lease(call('HGET', leases, root)) == holder
      end
      if allowed[root] then lineages[i] = root else skip[i], skipped[#skipped + 1] = true, i end
    end
  end
end
local count = last - #skipped
if count <= 0 then return '' end

local function first_id_after(id)
  local ms, n = second * 1000 + math.floor(clock[2] / 1000), lowest
  local last_ms, last_n = string.match(id, '(%d+)-(%d+)')
  last_ms, last_n = tonumber(last_ms), tonumber(last_n)
  if last_ms >= ms then
    ms, n = last_ms, math.max(lowest, last_n + 1)
    if n + count > lowest + IDS_PER_MS then ms, n = ms + 1, lowest end
  end
  return string.format('%d-%d', ms, n)
end

-- XADD does not say what it trimmed, so the ids at risk are read beforehand.
local function at_risk()
  local ids, after = {}, '0-0'
  if call('EXISTS', large, due, members) == 0 then return ids end
  local excess = math.min(length + count - max_len, TRIM_LIMIT)
  while after and #ids < excess do
    local entries
    entries, after = page(after, math.min(excess - #ids, 1000), 2 ^ 24)
    for _, entry in ipairs(entries) do ids[#ids + 1] = entry[1] end
  end
  return ids
end

local command = {'XADD', stream, '', 'at', '', 'attempts', '', 'reason', '', 'error', '', 'data', '', 'replay_of', ''}
local function append(invoke, id, i, trims)
  local a, size = 4 + i * 5, lineages[i] and 15 or 13
  command[3], command[5], command[7], command[9] = id, ARGV[a], ARGV[a + 1], ARGV[a + 2]
  command[11], command[13], command[15] = ARGV[a + 3], ARGV[a + 4], lineages[i] or ''
  if trims then return invoke('XADD', stream, 'MAXLEN', '~', max_len, 'LIMIT', TRIM_LIMIT, unpack(command, 3, size)) end
  return invoke(unpack(command, 1, size))
end

local first, id, following, doomed
for i = 1, last do
  if not skip[i] then
    local root, trims = lineages[i], i == last and max_len ~= '0'
    if trims then doomed = at_risk() end
    if first then
      id = append(call, following, i, trims)
    else
      id = append(redis.pcall, first_id_after(state[2] or '0-0'), i, trims)
      if type(id) == 'table' then
        -- Another program may have added a later entry.
        if not string.find(id.err, 'equal or smaller') then return id end
        local info = call('XINFO', 'STREAM', stream)
        for field = 1, #info, 2 do info[info[field]] = info[field + 1] end
        id = append(call, first_id_after(info['last-generated-id']), i, trims)
      end
      first, following = id, string.match(id, '%d+%-') .. '*'
    end
    if root then
      table.insert(families[root], id)
      call('HSET', roots, id, root)
    end
    if large and #ARGV[8 + i * 5] > LARGE_BYTES then
      call('ZADD', large, '0', sortable(id) .. ' ' .. id .. ' ' .. #ARGV[8 + i * 5])
    end
  end
end

for _, root in pairs(lineages) do
  if families[root] then call('HSET', members, root, table.concat(families[root], ' ')) end
  families[root] = nil
end

local trimmed = doomed and length + count - call('XLEN', stream) or 0
if trimmed > 0 then
  call('HINCRBY', meta, 'trimmed', trimmed)
  for i = #doomed, trimmed + 1, -1 do doomed[i] = nil end
  forget(doomed)
end

local position = 0
for field, run in string.gmatch(ARGV[7], '(%d+):(%d+)') do
  local added = 0
  for i = position + 1, math.min(position + run, last) do
    if not skip[i] then added = added + 1 end
  end
  position = position + run
  if added > 0 and math.abs(field - hour) <= 24 then call('HINCRBY', meta, field, string.format('%d', added)) end
end

local reply = string.format('%s %d %s', first, count, table.concat(skipped, ' '))
call('HSET', meta, 'last', id, writer, sequence .. ' ' .. clock[1] .. ' ' .. reply)

-- Writers and hours are swept, not left to expire, because a volatile-*
-- eviction policy may take any key that has an expiry.
if math.abs(second - (state[3] or 0)) > KEY_SECONDS then
  local all, old = call('HGETALL', meta), {}
  for i = 1, #all, 2 do
    local wrote = string.sub(all[i], 1, 2) == 'w:' and string.match(all[i + 1], ' (%d+)')
    if wrote and second - wrote > KEY_SECONDS or (tonumber(all[i]) or hour) < hour - 24 then old[#old + 1] = all[i] end
  end
  bulk('HDEL', meta, old)
  call('HSET', meta, 'swept', clock[1])
end
return reply
