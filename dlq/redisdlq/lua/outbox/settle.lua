-- Changes or removes rows of one sink, and adds to the history or takes from it.
--
-- ARGV[1] the sink
-- ARGV[2] the caller's time
-- ARGV[3] for each change, a byte with its Action
-- ARGV[4], ARGV[5], ARGV[6] the time, keys and data of a batch of receipts, or ''
-- ARGV[7], ARGV[8] Keep's Since and Bytes, or ''
-- then each change's seq; then the due time and note of each that is no Remove;
-- then the id, old keys, new keys and data of each batch to rewrite
--
-- Returns a digit for each change: 1 if it was found, 2 if it also advanced its key, and 3 if it was late.
local own_sink, now, actions = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local REMOVE, POSTPONE, MAKE_HOLD = 0, 1, 3
local seqs, a = {unpack(ARGV, 9, 8 + #actions)}, 9 + #actions

local results, old_bodies, old_notes, new_notes = {}, {}, {}, {}
local removes, keys, removed_by, old_fronts = false, {}, {}, {}

local function touch(key)
  if not removed_by[key] and not old_fronts[key] then push(keys, key) end
end

local function step_of(note) return note and #note >= 8 and decode('>I4', note, #note - 7) or 0 end

for i, header in ipairs(bulk('HMGET', headers, seqs)) do
  local seq, action, due, note = seqs[i], byte(actions, i), nil, ''
  if action == REMOVE then
    removes = true
  else
    due, note, a = ARGV[a], ARGV[a + 1], a + 2
  end
  local sink, lane, key_at
  if header then sink, lane, key_at = address_of(header) end
  results[i] = sink == own_sink and '1' or '0'
  if sink == own_sink then
    local key = #header > key_at + 1 and 'k' .. sink .. lane .. sub(header, key_at)
    if action == REMOVE then
      change(seq, header, nil)
      old_bodies[#old_bodies + 1], old_notes[#old_notes + 1] = seq, seq
      if key and not is_behind(header) then
        touch(key)
        removed_by[key] = i
      end
    elseif action == POSTPONE and rank_of(header) == HOLD then
      note = ''
    elseif note ~= '' and action ~= MAKE_HOLD and step_of(note) < step_of(call('HGET', notes, seq)) then
      note, results[i] = '', '3'
    elseif action == POSTPONE then
      change(seq, header, with(header, 4, due))
    elseif action == MAKE_HOLD and key then
      touch(key)
      old_fronts[key] = front_of(key)
      change(seq, header, with(with(header, 1, '\0'), 28, '\0\0\0\0'))
      push(old_bodies, seq)
    end
    if note ~= '' then push(new_notes, seq, note) end
  end
end
flush()
bulk('HDEL', bodies, old_bodies)
if call('EXISTS', notes) == 1 then bulk('HDEL', notes, old_notes) end
bulk('HSET', notes, new_notes)

-- A key may now have another row at its front.
local fronts, of_key = {}, {}
for _, key in ipairs(keys) do
  local front, old = front_of(key), old_fronts[key]
  if front then fronts[#fronts + 1], of_key[#of_key + 1] = front, key end
  local displaced = old and old ~= front and call('HGET', headers, old)
  if displaced then change(old, displaced, put_behind(displaced)) end
end
for i, header in ipairs(bulk('HMGET', headers, fronts)) do
  if is_behind(header) then
    local rank, shared, due = decode('>BxBI8', header)
    if rank ~= HOLD then due, results[removed_by[of_key[i]]] = math.max(due, now), '2' end
    change(fronts[i], header, encode('>BBBI8', rank, 0, shared, due) .. sub(header, 12))
  end
end
flush()

if ARGV[6] ~= '' and (#old_notes > 0 or not removes) then add_batch(ARGV[4], own_sink, ARGV[5], ARGV[6]) end
for b = a, #ARGV, 4 do rewrite_batch(unpack(ARGV, b, b + 3)) end
if ARGV[8] ~= '' then drop_batches(tonumber(ARGV[7]), tonumber(ARGV[8])) end
save()
return table.concat(results)
