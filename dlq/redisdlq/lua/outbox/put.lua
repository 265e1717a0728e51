-- Adds rows, once for each writer and number.
--
-- ARGV[1] the writer
-- ARGV[2] its number, in 19 digits
-- ARGV[3] '1' to do no more than recognise a repeat
-- ARGV[4] the caller's time
-- ARGV[5], ARGV[6], ARGV[7] Room's Sink, Crowded and Tenant
-- ARGV[8] for each row, a byte that adds 1 if it is forced, and 2 if it has extras
-- then each row's header and body; then, for each with extras, its note, and its
-- unique id followed by the time until which that holds, or ''
--
-- Returns the seq of the first row, and then a digit for each row: its Outcome, or 4
-- if it was stored as its key's first. The nth row's seq is n - 1 above the first's.
-- What is no repeat, if that was all that was asked, returns ''.
local writer, number, callers_now = ARGV[1], ARGV[2], tonumber(ARGV[4])
local sink_room, crowded, tenant_room, flags = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]
local STORED, DUPLICATE, SINK_FULL, TENANT_FULL, FIRST = '0', '1', '2', '3', '4'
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
local last_seq, last_writer, alone_after = unpack(call('HMGET', meta, 'seq', 'writer', 'alone_after'))
local base = math.max(tonumber(last_seq or 0), now)

-- Nothing is written until every row is judged, so counts are the index's plus this call's.
local in_sink, in_index, in_call = {}, {}, {}
local function take_room(sink, lane, force)
  local waiting = in_sink[sink] or count('s' .. sink)
  in_sink[sink] = waiting
  if waiting >= sink_room and not force then return SINK_FULL end
  -- The empty tenant's lanes are its two-byte end and a part.
  if tenant_room > 0 and waiting + #flags > crowded and #lane > 3 then
    local tenant = 'l' .. sink .. sub(lane, 1, -2)
    if waiting >= crowded and not force then
      in_index[tenant] = in_index[tenant] or count(tenant)
      if in_index[tenant] + (in_call[tenant] or 0) >= tenant_room then return TENANT_FULL end
    end
    in_call[tenant] = (in_call[tenant] or 0) + 1
  end
  in_sink[sink] = waiting + 1
  return STORED
end

local row_ids = {}
for i = 1, #flags do row_ids[i] = sub(ARGV[7 + 2 * i], 12, 19) end
local id_in_use, id_taken = bulk('HMGET', ids, row_ids), {}

local outcomes, seqs, added, displaced, fronts, front_ranks, unique_until = {}, {}, {}, {}, {}, {}, {}
local new_bodies, new_notes, new_notices = {}, {}, {}

-- Returns whether a row goes behind in its key, and puts behind it any row that it displaces.
local function join(key, i, rank)
  if not fronts[key] then fronts[key], front_ranks[key] = front_of(key) end
  local front = fronts[key] -- a stored row's seq, or the number of one of these rows
  if front and front_ranks[key] <= rank then return true end
  if added[front] then
    added[front] = put_behind(added[front])
  elseif front then
    push(displaced, front)
  end
  fronts[key], front_ranks[key] = i, rank
end

local extras, bodies_end, last_sink, last_lane, last_queue = 9 + 2 * #flags, 0, nil, nil, nil
for i = 1, #flags do
  local header, flag, note, unique, unique_id = ARGV[7 + 2 * i], byte(flags, i), '', nil, nil
  if flag >= 2 then
    note, unique, extras = ARGV[extras], ARGV[extras + 1], extras + 2
    unique_id = unique ~= '' and sub(unique, 1, 16)
  end
  local rank, due = decode('>BxxI8', header)
  local sink, lane, key_at = address_of(header)
  local outcome = STORED
  if unique_id and (unique_until[unique_id] or tonumber(call('ZSCORE', uniques, unique_id) or 0)) > callers_now then
    outcome = DUPLICATE
  elseif rank ~= HOLD and sink_room > 0 then
    outcome = take_room(sink, lane, flag % 2 == 1)
  end
  if outcome == STORED then
    local seq = encode('>I8', base + i)
    if unique_id then unique_until[unique_id] = number_of(unique, 17) end
    if note ~= '' then push(new_notes, seq, note) end
    if rank ~= HOLD then
      if id_in_use[i] or id_taken[row_ids[i]] then header = with(header, 3, '\1') end
      id_taken[row_ids[i]] = true
      new_bodies[bodies_end + 1], new_bodies[bodies_end + 2], bodies_end = seq, ARGV[8 + 2 * i], bodies_end + 2
      local queue = due == 0 and 'f' or 't'
      if lane ~= last_lane or sink ~= last_sink or queue ~= last_queue then
        last_sink, last_lane, last_queue = sink, lane, queue
        push(new_notices, digits(base + i), sink .. lane .. queue)
      end
    end
    if #header > key_at + 1 then
      if join('k' .. sink .. lane .. sub(header, key_at), i, rank) then header = put_behind(header) else outcome = FIRST end
    end
    seqs[i], added[i] = seq, header
  end
  outcomes[i] = outcome
end

local new_uniques = {}
for id, time in pairs(unique_until) do push(new_uniques, digits(time), id) end
for i, header in ipairs(bulk('HMGET', headers, displaced)) do change(displaced[i], header, put_behind(header)) end
for i = 1, #flags do
  if seqs[i] then change(seqs[i], nil, added[i]) end
end
bulk('HSET', bodies, new_bodies)
bulk('HSET', notes, new_notes)
flush()
bulk('ZADD', uniques, new_uniques)
bulk('ZADD', notices, new_notices)

local reply = bytes_of(base + 1) .. table.concat(outcomes)
remember(reply)
sweep(now, callers_now)
save('seq', digits(base + #flags), 'lag', digits(math.max(now - callers_now, 0)),
  'writer', writer, 'alone_after', writer == last_writer and alone_after or last_seq or '0')
return reply
