-- Follows header.lua in the scripts that change rows. The indexes are a function
-- of the headers, and this is the only code that writes either.

-- Returns the row's field in ids, and then its five possible members of index.
-- Each is false or nil where it has none.
local function places(seq, header)
  local rank, behind, shared, due, id, sink, lane, rest = decode('>BBBc8c8xxxxxxxxxxxxBc0Hc0', header)
  local in_key = #header > rest + 1 and 'k' .. sink .. lane .. sub(header, rest) .. sub(header, 1, 1) .. seq
  if rank == HOLD then return false, 'h' .. sink .. seq, in_key end
  local timed = behind == 0 and due ~= NOT_DUE
  return shared == 0 and id, 's' .. sink .. seq, in_key,
    'l' .. sink .. lane .. ((timed or behind == 1) and 'w' or 'f') .. seq,
    timed and 't' .. sink .. lane .. due .. seq,
    shared == 1 and 'i' .. id .. sink .. seq
end

-- Changes are gathered, because one command for all costs far less than one for each.
local old_members, new_members, old_ids, new_ids, old_headers, new_headers = {}, {}, {}, {}, {}, {}

local function push(list, a, b)
  local n = #list
  list[n + 1] = a
  if b then list[n + 2] = b end
end

local old_count, new_count = 0, 0
local function move(old, new)
  if old then
    old_count = old_count + 1
    old_members[old_count] = old
  end
  if new then
    new_members[new_count + 1], new_members[new_count + 2] = '0', new
    new_count = new_count + 2
  end
end

-- Replaces a row's header. Either may be nil. A row may change once between flushes.
local function change(seq, old, new)
  local id, a, b, c, d, e, ID, A, B, C, D, E
  if old then id, a, b, c, d, e = places(seq, old) end
  if new then ID, A, B, C, D, E = places(seq, new) end
  if a ~= A then move(a, A) end
  if (b or B) and b ~= B then move(b, B) end
  if c ~= C then move(c, C) end
  if (d or D) and d ~= D then move(d, D) end
  if (e or E) and e ~= E then move(e, E) end
  if id and not ID then old_ids[#old_ids + 1] = id end
  if ID and not id then push(new_ids, ID, seq) end
  if new then push(new_headers, seq, new) else old_headers[#old_headers + 1] = seq end
end

local function flush()
  bulk('HDEL', headers, old_headers)
  bulk('HSET', headers, new_headers)
  bulk('ZREM', index, old_members)
  bulk('ZADD', index, new_members)
  bulk('HDEL', ids, old_ids)
  bulk('HSET', ids, new_ids)
  old_members, new_members, old_ids, new_ids, old_headers, new_headers = {}, {}, {}, {}, {}, {}
  old_count, new_count = 0, 0
end

-- Returns the header with other bytes at a position.
local function with(header, at, bytes)
  return sub(header, 1, at - 1) .. bytes .. sub(header, at + #bytes)
end
local function put_behind(header) return with(header, 2, '\1') end
