-- Follows common.lua in the scripts that deal in lineages. The stream alone says
-- which records exist, since a person may XDEL one.
--
-- An entry is {id, fields}, as XRANGE gives it. In a reply it has a third part
-- if any of these is set: {lineage, note, members, busy}.

local function read(id)
  return call('XRANGE', stream, id, id)[1]
end

-- Returns the entries of those ids that exist, in order.
local function read_all(ids)
  local near, entries = {}, {}
  -- A batch is usually a run of neighbours, which one range reads far faster.
  if #ids > 4 and call('EXISTS', large) == 0 then
    for _, entry in ipairs(call('XRANGE', stream, ids[1], ids[#ids], 'COUNT', #ids)) do near[entry[1]] = entry end
  end
  for _, id in ipairs(ids) do
    entries[#entries + 1] = near[id] or read(id)
    near[id] = nil
  end
  return entries
end

-- Returns the ids of a lineage that exist, the entry of the oldest, and the ids
-- that are listed but gone.
local function living(root)
  local ids, oldest, gone = {}, nil, {}
  for id in string.gmatch(call('HGET', members, root) or root, '%S+') do
    local entry = read(id)
    table.insert(entry and ids or gone, id)
    oldest = oldest or entry
  end
  return ids, oldest, gone
end

local function ids_of(entries)
  local ids = {}
  for i, entry in ipairs(entries) do ids[i] = entry[1] end
  return ids
end

local function roots_of(ids)
  if call('EXISTS', roots) == 0 then return ids end
  local found = bulk('HMGET', roots, ids)
  for i, id in ipairs(ids) do found[i] = found[i] or id end
  return found
end

-- Returns the lineages without repeats, and the set of those that are in members.
local function distinct(lineages)
  local once, seen, listed = {}, {}, {}
  for _, root in ipairs(lineages) do
    if not seen[root] then once[#once + 1], seen[root] = root, true end
  end
  for i, list in ipairs(bulk('HMGET', members, once)) do listed[once[i]] = list end
  return once, listed
end

local function extra(entry)
  entry[3] = entry[3] or {'', '', '', 0}
  return entry[3]
end

-- Gives each entry its lineage, note and members.
local function describe(entries, lineages)
  if call('EXISTS', notes) == 1 then
    for i, note in ipairs(bulk('HMGET', notes, lineages)) do
      if note then extra(entries[i])[2] = note end
    end
  end
  if call('EXISTS', members) == 1 then
    local lists, _, listed = {}, distinct(lineages)
    for i, root in ipairs(lineages) do
      if listed[root] then
        local more = extra(entries[i])
        lists[root] = lists[root] or table.concat((living(root)), ' ')
        more[1], more[3] = root == entries[i][1] and '' or root, lists[root]
      end
    end
  end
end

-- Deletes all that is kept about records which have left the stream.
local function forget(ids)
  if call('EXISTS', large) == 1 then
    for _, id in ipairs(ids) do
      local name = sortable(id)
      call('ZREMRANGEBYLEX', large, '(' .. name, '(' .. name .. '~')
    end
  end

  local ended = ids
  if call('EXISTS', members) == 1 then
    local lineages, listed = distinct(roots_of(ids))
    ended = {}
    for _, root in ipairs(lineages) do
      if not listed[root] then
        ended[#ended + 1] = root
      else
        local left, _, gone = living(root)
        bulk('HDEL', roots, gone)
        if #left == 0 then ended[#ended + 1] = root end
        if #left == 0 or left[#left] == root then
          call('HDEL', members, root)
        else
          call('HSET', members, root, table.concat(left, ' '))
        end
      end
    end
  end

  if call('EXISTS', due) == 1 then bulk('ZREM', due, ended) end
  if call('EXISTS', leases) == 1 then bulk('HDEL', leases, ended) end
  if call('EXISTS', notes) == 1 then bulk('HDEL', notes, ended) end
end

local function holder_of(lease)
  return string.match(lease or '', '^%d+ (.*)')
end
