-- Follows keys.lua in most scripts.

-- Redis cannot undo half a script, so a script that writes asks this first.
local function wrong_type()
  local types = {'stream', 'hash', 'zset', 'hash', 'zset', 'hash', 'hash', 'hash'}
  for i, key in ipairs(KEYS) do
    local found = call('TYPE', key).ok
    if found ~= 'none' and found ~= types[i] then
      return redis.error_reply('WRONGTYPE the key ' .. key .. ' holds a ' .. found .. ', not a ' .. types[i])
    end
  end
end

-- Returns the time, offset by some microseconds, as a score of due.
local function score(clock, offset)
  return string.format('%d', clock[1] * 1e6 + clock[2] + offset)
end

-- WAIT covers only what preceded its connection's last write, so a repeated
-- call must write something even though its work is done.
local function touch()
  if call('EXISTS', meta) == 1 then call('HINCRBY', meta, 'changes', '1') end
end

-- Ids stay text, because a Lua number holds only 53 bits.
local function sortable(id)
  local ms, n = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #ms) .. ms .. string.rep('0', 20 - #n) .. n
end

-- Returns the id at which a read between two ids must stop so that its large
-- records fit a budget of bytes, and whether more of them follow; or nothing if
-- it need not stop. An empty id is no bound.
local function stop_for(after, before, reverse, limit, budget)
  local command = 'ZRANGEBYLEX'
  local from = after == '' and '-' or '(' .. sortable(after) .. '~'
  local to = before == '' and '+' or '(' .. sortable(before)
  if reverse then command, from, to = 'ZREVRANGEBYLEX', to, from end
  local marks = call(command, large, from, to, 'LIMIT', '0', limit + 1)
  for i, mark in ipairs(marks) do
    local id, bytes = string.match(mark, ' (%S+) (%d+)')
    budget = budget - bytes
    if budget <= 0 then return id, i < #marks end
  end
end

-- Reads up to limit entries that follow an id. It also returns the id to go on
-- from, unless it reached the end of the stream.
local function page(after, limit, budget)
  local stop = stop_for(after, '', false, limit, budget)
  local entries = call('XRANGE', stream, '(' .. after, stop or '+', 'COUNT', limit)
  return entries, #entries == limit and entries[limit][1] or stop
end
