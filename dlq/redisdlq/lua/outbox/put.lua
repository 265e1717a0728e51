-- Adds rows, once for each writer and number.
--
-- ARGV[1] the writer
-- ARGV[2] its number, in 19 digits
-- ARGV[3] '1' to do no more than recognise a repeat
-- ARGV[4] the caller's time
-- ARGV[5], ARGV[6], ARGV[7] Room's Sink, Crowded and Tenant
-- ARGV[8] for each row, '1' if it is forced, else '0'
-- then, for each row: the header, the body, the note, and its unique id followed
-- by the time until which that holds, or ''
--
-- Returns the seq of the first row, and then a digit for each row's Outcome; or ''
-- for what is no repeat. The nth row's seq is n - 1 above the first's.
local writer, number, callers_now = ARGV[1], ARGV[2], tonumber(ARGV[4])
local sink_room, crowded, tenant_room, forced = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]
local STORED, DUPLICATE, SINK_FULL, TENANT_FULL = '0', '1', '2', '3'
local now = microseconds()

local function remember(reply)
  call('HSET', writers, writer, number .. reply)
  call('ZADD', expiries, digits(now + WRITER_LIFETIME), 'w' .. writer)
end

local last = call('HGET', writers, writer)
if last and sub(last, 1, 19) >= number then
  if sub(last, 1, 19) ~= number then return redis.error_reply('STALE its writer has since made a later write') end
  remember(sub(last, 20))
  save()
  return sub(last, 20)
end
if ARGV[3] == '1' then return '' end

-- Seqs follow the clock, so none is used twice even after a failover or a flush has lost the last.
local base = math.max(tonumber(call('HGET', meta, 'seq') or 0), now)

-- Nothing is written until every row is judged, so counts are the index's plus this call's.
local in_index, in_call = {}, {}
local function total(prefix)
  in_index[prefix] = in_index[prefix] or count(prefix)
  return in_index[prefix] + (in_call[prefix] or 0)
end

local function take_room(sink, lane, force)
  if sink_room == 0 then return STORED end
  local of_sink, of_tenant = 's' .. sink, 'l' .. sink .. sub(lane, 1, -2)
  if not force then
    local waiting = total(of_sink)
    if waiting >= sink_room then return SINK_FULL end
    -- The empty tenant's lanes are its two-byte end and a part.
    if tenant_room > 0 and waiting >= crowded and #lane > 3 and total(of_tenant) >= tenant_room then return TENANT_FULL end
  end
  in_call[of_sink], in_call[of_tenant] = (in_call[of_sink] or 0) + 1, (in_call[of_tenant] or 0) + 1
  return STORED
end

local row_ids = {}
for i = 1, #forced do row_ids[i] = sub(ARGV[5 + 4 * i], 12, 19) end
local id_in_use, id_taken = bulk('HMGET', ids, row_ids), {}

local outcomes, seqs, added, displaced, fronts, unique_until, newest = {}, {}, {}, {}, {}, {}, {}
local new_bodies, new_notes = {}, {}

-- Returns the header of a row that joins a key, and puts behind it the row that it displaces.
local function join(key, seq, header)
  local front = fronts[key] or {front_of(key)}
  fronts[key] = front
  if front[1] and front[2] <= rank_of(header) then return put_behind(header) end
  if added[front[1]] then
    added[front[1]] = put_behind(added[front[1]])
  elseif front[1] then
    push(displaced, front[1])
  end
  fronts[key] = {seq, rank_of(header)}
  return header
end

for i = 1, #forced do
  local header, body, note, unique = ARGV[5 + 4 * i], ARGV[6 + 4 * i], ARGV[7 + 4 * i], ARGV[8 + 4 * i]
  local sink, lane, key = address_of(header)
  local is_message, unique_id = rank_of(header) ~= HOLD, unique ~= '' and sub(unique, 1, 16)
  local outcome = STORED
  if unique_id and (unique_until[unique_id] or tonumber(call('ZSCORE', uniques, unique_id) or 0)) > callers_now then
    outcome = DUPLICATE
  elseif is_message then
    outcome = take_room(sink, lane, byte(forced, i) == 49)
  end
  outcomes[i] = outcome
  if outcome == STORED then
    local seq = bytes_of(base + i)
    if unique_id then unique_until[unique_id] = number_of(unique, 17) end
    if note ~= '' then push(new_notes, seq, note) end
    if is_message then
      if id_in_use[i] or id_taken[row_ids[i]] then header = with(header, 3, '\1') end
      id_taken[row_ids[i]] = true
      push(new_bodies, seq, body)
      newest[sink .. lane .. (due_of(header) == 0 and 'f' or 't')] = base + i
    end
    if key ~= NO_KEY then header = join('k' .. sink .. lane .. key, seq, header) end
    seqs[#seqs + 1], added[seq] = seq, header
  end
end

local new_uniques, new_notices = {}, {}
for id, time in pairs(unique_until) do push(new_uniques, digits(time), id) end
for lane, seq in pairs(newest) do push(new_notices, digits(seq), lane) end
for i, header in ipairs(bulk('HMGET', headers, displaced)) do change(displaced[i], header, put_behind(header)) end
for _, seq in ipairs(seqs) do change(seq, nil, added[seq]) end
bulk('HSET', bodies, new_bodies)
bulk('HSET', notes, new_notes)
flush()
bulk('ZADD', uniques, new_uniques)
bulk('ZADD', notices, new_notices)

local reply = bytes_of(base + 1) .. table.concat(outcomes)
remember(reply)
sweep(now, callers_now)
save('seq', digits(base + #forced), 'lag', digits(math.max(now - callers_now, 0)))
return reply
