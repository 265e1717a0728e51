-- Writes batches of receipts, for settle.lua. A member of history is the batch's
-- id, its time, the size of its data, its sink and its keys.

-- About what Redis spends on a member and a field, beyond their bytes.
local BATCH_OVERHEAD = 200

local function weight(member)
  return #member + number_of(member, 17) + BATCH_OVERHEAD
end

local function write_batch(id, at, sink, keys, data)
  local member = id .. at .. bytes_of(#data) .. sink .. keys
  call('ZADD', history, '0', member)
  call('HSET', receipts, id, data)
  call('HINCRBY', meta, 'history_bytes', digits(weight(member)))
end

local function delete_batches(members)
  local batch_ids, bytes = {}, 0
  for i, member in ipairs(members) do batch_ids[i], bytes = sub(member, 1, 8), bytes - weight(member) end
  bulk('ZREM', history, members)
  bulk('HDEL', receipts, batch_ids)
  call('HINCRBY', meta, 'history_bytes', digits(bytes))
end

local function add_batch(at, sink, keys, data)
  local id = math.max(tonumber(call('HGET', meta, 'batch') or 0) + 1, microseconds())
  call('HSET', meta, 'batch', digits(id))
  write_batch(bytes_of(id), at, sink, keys, data)
end

local function rewrite_batch(id, was, keys, data)
  local member = call('ZRANGEBYLEX', history, '(' .. id, '(' .. id .. '\255', 'LIMIT', '0', '1')[1]
  local sink_end = member and string.find(member, '\0', 25, true)
  if not member or sub(member, sink_end + 1) ~= was then return end
  delete_batches({member})
  if data ~= '' then write_batch(id, sub(member, 9, 16), sub(member, 25, sink_end), keys, data) end
end

-- It reads one batch first, and then more at a time, since usually few must go.
local function drop_batches(since, most)
  local bytes, step, dropped = tonumber(call('HGET', meta, 'history_bytes') or 0), 1, 0
  while dropped < 2000 do
    local oldest = {}
    for i, member in ipairs(call('ZRANGEBYLEX', history, '-', '+', 'LIMIT', '0', step)) do
      if bytes <= most and number_of(member, 9) >= since then break end
      oldest[i], bytes = member, bytes - weight(member)
    end
    if #oldest > 0 then delete_batches(oldest) end
    if #oldest < step then return end
    dropped, step = dropped + step, math.min(2 * step, 128)
  end
end
