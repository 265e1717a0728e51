-- Appends records, once for each writer and sequence number. Given only two keys,
-- it calls nothing from the other files: then no record is large or has a
-- lineage, and nothing is trimmed.
--
-- ARGV[1] the writer's field in meta, which holds "<sequence> <Unix second> <reply>"
-- ARGV[2] the sequence number, in 19 digits
-- ARGV[3] the lowest n of this sink's ids, of which it has 1000
-- ARGV[4] the capacity; 0 for none, -1 to do no more than recognise a repeat
-- ARGV[5] the length to trim to, or 0
-- ARGV[6] the holder whose leases the records need, or ''
-- ARGV[7] "<hour>:<count>" for each run of records of one hour
-- ARGV[8] each record's lineage or '-', joined by spaces; '' if none has one
-- then, for each record: failure, data
--
-- Returns "<first id> <count> <positions left out>…", or '' if it kept nothing.
-- The ids are consecutive.
local KEY_SECONDS, TRIM_LIMIT = 600, 10000
local ARGV, match, format = ARGV, string.match, string.format
local writer, sequence, max_len = ARGV[1], ARGV[2], ARGV[5]

local wrong = large and wrong_type()
if wrong then return wrong end
local state, length, clock = call('HMGET', meta, writer, 'last', 'swept'), call('XLEN', stream), call('TIME')
local second = tonumber(clock[1])
local hour, ms = math.floor(second / 3600), second * 1000 + math.floor(clock[2] / 1000)

local previous = state[1] and string.sub(state[1], 1, 19)
if previous and previous >= sequence then
  if previous ~= sequence then return redis.error_reply('STALE its writer has since made a later write') end
  local reply = match(state[1], '^%d+ %d+ (.*)')
  call('HSET', meta, writer, sequence .. ' ' .. clock[1] .. ' ' .. reply)
  return reply
end

-- It keeps the first `last` records, but for those whose lineage is false.
local last, lineages, families, refused = (#ARGV - 8) / 2, {}, nil, nil
if ARGV[4] ~= '0' then last = math.min(last, ARGV[4] - length) end
if ARGV[8] ~= '' then lineages, families, refused = admit(ARGV[8], last, ARGV[6]) end
local count = refused and last - #refused or last
if count <= 0 then return '' end

local function first_id(after, ms, lowest, count)
  local last_ms, last_n = string.match(after, '(%d+)-(%d+)')
  local n = lowest
  if tonumber(last_ms) >= ms then
    ms, n = tonumber(last_ms), math.max(lowest, last_n + 1)
    if n + count > lowest + 1000 then ms, n = ms + 1, lowest end
  end
  return string.format('%d-%d', ms, n)
end

local command = {'XADD', stream, '', 'failure', '', 'data', '', 'replay_of', ''}
local wanted, first, id, oldest = first_id(state[2] or '0-0', ms, tonumber(ARGV[3]), count), nil, nil, nil
for i = 1, last do
  local a, root = 7 + i * 2, lineages[i]
  if root ~= false then
    command[5], command[7], command[9] = ARGV[a], ARGV[a + 1], root or ''
    local slot, size = 3, root and 9 or 7
    if i == last and max_len ~= '0' then
      oldest = at_risk(math.min(length + count - max_len, TRIM_LIMIT))
      command = {'XADD', stream, 'MAXLEN', '~', max_len, 'LIMIT', TRIM_LIMIT, unpack(command, 3, size)}
      slot, size = 8, size + 5
    end
    command[slot] = wanted
    id = (first and call or redis.pcall)(unpack(command, 1, size))
    if not first then
      if type(id) == 'table' then
        -- Another program may have added a later entry.
        if not match(id.err, 'equal or smaller') then return id end
        local info = call('XINFO', 'STREAM', stream)
        for field = 1, #info, 2 do info[info[field]] = info[field + 1] end
        command[slot] = first_id(info['last-generated-id'], ms, tonumber(ARGV[3]), count)
        id = call(unpack(command, 1, size))
      end
      first, wanted = id, count > 1 and match(id, '%d+%-') .. '*'
    end
    if large then note_added(id, ARGV[a], #ARGV[a + 1], root, families) end
  end
end
if families then save_families(families) end
if oldest then note_trimmed(oldest, length + count - call('XLEN', stream)) end

local position = 0
for field, run in string.gmatch(ARGV[7], '(%d+):(%d+)') do
  local added = 0
  for i = position + 1, math.min(position + run, last) do
    if lineages[i] ~= false then added = added + 1 end
  end
  position = position + run
  if added > 0 and math.abs(field - hour) <= 24 then call('HINCRBY', meta, field, format('%d', added)) end
end

local reply = first .. format(' %d ', count) .. (refused and table.concat(refused, ' ') or '')
call('HSET', meta, 'last', id, writer, sequence .. ' ' .. clock[1] .. ' ' .. reply)

-- Writers and hours are swept, not left to expire, because a volatile-*
-- eviction policy may take any key that has an expiry.
if math.abs(second - (state[3] or 0)) > KEY_SECONDS then
  local all = call('HGETALL', meta)
  for i = 1, #all, 2 do
    local wrote = match(all[i], '^w:') and match(all[i + 1], ' (%d+)')
    if wrote and second - wrote > KEY_SECONDS or (tonumber(all[i]) or hour) < hour - 24 then call('HDEL', meta, all[i]) end
  end
  call('HSET', meta, 'swept', clock[1])
end
return reply
