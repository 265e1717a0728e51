-- Takes one short step in making every index anew from the hashes that they are
-- about. It also creates the outbox. Any number of processes may take the steps,
-- and until the last no other script runs.
--
-- Returns 1 once the indexes are whole.
local now, actual = microseconds(), sizes()
if saved_sizes == actual and not rebuilding then return 1 end

if saved_sizes ~= actual then
  -- The sizes start with those of entries, history and receipts.
  local before = saved_sizes or ''
  if sub(before, 1, 8) ~= sub(actual, 1, 8) then call('HDEL', meta, 'version') end
  if sub(before, 9, 24) ~= sub(actual, 9, 24) then
    call('UNLINK', history, receipts)
    call('HDEL', meta, 'history_bytes')
  end
  call('UNLINK', index, ids, notices, versions, expiries)
  -- Redis keeps a key that is small, and has no long value, as a list that each command goes through.
  local ballast = string.rep('-', 100)
  call('HSET', headers, '', ballast)
  call('HSET', ids, '', ballast)
  call('ZADD', index, '0', ballast)
  call('HSET', meta, 'format', FORMAT, 'generation', digits(now))
  rebuilding = '1 0'
end

local function at_least(field, n)
  if n > tonumber(call('HGET', meta, field) or 0) then call('HSET', meta, field, digits(n)) end
end

local stages = {
  {headers, function(seq, header)
    if seq == '' then return end
    change(seq, nil, header)
    at_least('seq', number_of(seq))
  end},
  {entries, function(name, stored) at_least('version', index_entry(name, stored)) end},
  {writers, function(name) call('ZADD', expiries, digits(now + WRITER_LIFETIME), 'w' .. name) end},
}
local stage, cursor = string.match(rebuilding, '(%d) (%d+)')
for s = tonumber(stage), #stages do
  local page = call('HSCAN', stages[s][1], cursor, 'COUNT', '1000')
  for i = 1, #page[2], 2 do stages[s][2](page[2][i], page[2][i + 1]) end
  flush()
  cursor = page[1]
  if cursor ~= '0' then
    save('rebuilding', s .. ' ' .. cursor)
    return 0
  end
end
call('HDEL', meta, 'rebuilding')
save()
return 1
