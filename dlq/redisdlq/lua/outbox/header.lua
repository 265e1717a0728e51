-- Reads a row's header. outbox_row.go writes it.
local HOLD, NOT_DUE = 0, '\0\0\0\0\0\0\0\0'

local function rank_of(header) return byte(header, 1) end
local function is_behind(header) return byte(header, 2) == 1 end
local function due_of(header) return number_of(header, 4) end
local function size_of(header) return (decode('>I4', header, 28)) end

-- Returns the sink, and the tenant and part, each as it is written in the index;
-- and then the position of the order key.
local function address_of(header) return decode('>Bc0Hc0', header, 32) end

-- Returns the start of the members of the row's key, or false if it has none.
local function key_of(header)
  local sink, lane, key_at = address_of(header)
  return #header > key_at + 1 and 'k' .. sink .. lane .. sub(header, key_at)
end

-- Returns the first member that starts with prefix, if any. What follows a
-- prefix never starts with byte 255.
local function first(prefix)
  return call('ZRANGEBYLEX', index, '(' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
end

local function count(prefix)
  return call('ZLEXCOUNT', index, '(' .. prefix, '(' .. prefix .. '\255')
end

-- Returns the seq and rank of the first row of a key, if it has any.
local function front_of(key)
  local member = first(key)
  if member then return sub(member, -8), byte(member, -9) end
end

local function accepted(seq)
  return number_of(call('HGET', headers, seq), 20)
end

-- Returns an iterator over the sinks whose names follow prefix in the index.
local function sinks_after(prefix)
  local from = '(' .. prefix
  return function()
    local member = call('ZRANGEBYLEX', index, from, '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
    if not member then return nil end
    local sink = sub(member, #prefix + 1, (string.find(member, '\0', #prefix + 1, true)))
    from = '(' .. prefix .. sink .. '\255'
    return sink
  end
end

-- Returns the rows as outbox_row.go reads them: their seqs, headers, notes and bodies.
local function rows_reply(seqs, found, with_bodies)
  return {table.concat(seqs), table.concat(found), call('EXISTS', notes) == 1 and bulk('HMGET', notes, seqs) or {},
    with_bodies and bulk('HMGET', bodies, seqs) or {}}
end
