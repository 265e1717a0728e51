-- Appends records, once for each writer and sequence number: to one sink or, after plain.lua, to many.
--
-- ARGV[1] the capacity; 0 for none, -1 to do no more than recognise a repeat
-- ARGV[2] the length to trim to, or 0
-- ARGV[3] the holder whose leases the records need, or ''
-- ARGV[4] each record's lineage or '-', joined by spaces; '' if none has one
-- then, for each sink:
--   the writer's field in meta, which holds "<sequence> <Unix second> <reply>"
--   the sequence number, in 19 digits
--   the lowest n of this sink's ids, of which it has 1000
--   "<hour>:<count> " for each run of records of one hour
--   the number of records, and then for each: failure, data
--
-- Returns, for each sink, "<first id> <count> <positions left out>…", or '' if it kept
-- nothing. The ids are consecutive. After an error, the sinks before it have their records.
local KEY_SECONDS, TRIM_LIMIT = 600, 10000
local ARGV, match, format, tonumber = ARGV, string.match, string.format, tonumber
local capacity, max_len = tonumber(ARGV[1]), ARGV[2]

local wrong = large and wrong_type()
if wrong then return wrong end
local clock = call('TIME')
local second, written_at = tonumber(clock[1]), ' ' .. clock[1] .. ' '
local hour, now = math.floor(second / 3600), second * 1000 + math.floor(clock[2] / 1000)
local this_ms = format('%d-', now)

-- Returns the first of count ids that follow another, and what they all start with.
local function first_id(after, lowest, count)
  local ms, n = match(after, '(%d+)-(%d+)')
  ms = tonumber(ms)
  if ms < now then return this_ms .. lowest, this_ms end
  n = math.max(lowest, n + 1)
  if n + count > lowest + 1000 then ms, n = ms + 1, lowest end
  local start = format('%d-', ms)
  return start .. format('%d', n), start
end

local function add(at, last)
  local writer, sequence, lowest = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local state, length = call('HMGET', meta, writer, 'last', 'swept'), call('XLEN', stream)
  local previous = state[1] and string.sub(state[1], 1, 19)
  if previous and previous >= sequence then
    if previous ~= sequence then return redis.error_reply('STALE its writer has since made a later write') end
    local reply = match(state[1], '^%d+ %d+ (.*)')
    call('HSET', meta, writer, sequence .. written_at .. reply)
    return reply
  end

  -- It keeps the first `last` records, but for those whose lineage is false.
  local lineages, families, refused
  if capacity ~= 0 and last > capacity - length then last = capacity - length end
  if ARGV[4] ~= '' then lineages, families, refused = admit(ARGV[4], last, ARGV[3]) end
  local count = refused and last - #refused or last
  if count <= 0 then return '' end

  local command = {'XADD', stream, '', 'failure', '', 'data', '', 'replay_of', ''}
  local wanted, start = first_id(state[2] or '0-0', lowest, count)
  local first, id, oldest
  for i = 1, last do
    local a, root = at + 3 + i * 2, lineages and lineages[i]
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
          command[slot], start = first_id(info['last-generated-id'], lowest, count)
          id = call(unpack(command, 1, size))
        end
        first, wanted = id, start .. '*'
      end
      if large then note_added(id, ARGV[a], #ARGV[a + 1], root, families) end
    end
  end
  if families then save_families(families) end
  if oldest then note_trimmed(oldest, length + count - call('XLEN', stream)) end

  local position = 0
  for field, run in string.gmatch(ARGV[at + 3], '(%d+):(%d+)') do
    local added, to = 0, position + run
    for i = position + 1, to < last and to or last do
      if not lineages or lineages[i] ~= false then added = added + 1 end
    end
    position = to
    if added > 0 and math.abs(field - hour) <= 24 then call('HINCRBY', meta, field, format('%d', added)) end
  end

  local reply = format('%s %d %s', first, count, refused and table.concat(refused, ' ') or '')
  call('HSET', meta, 'last', id, writer, sequence .. written_at .. reply)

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
end

local replies, at = {}, 5
for i = 1, large and 1 or #KEYS / 2 do
  stream, meta = KEYS[2 * i - 1], KEYS[2 * i]
  local records = tonumber(ARGV[at + 4])
  local reply = add(at, records)
  if type(reply) == 'table' then return reply end
  replies[i], at = reply, at + 5 + 2 * records
end
return replies
