-- Comes between lineage.lua and add.lua when records have lineages, are large,
-- or may cause trimming.

-- Looks at the lineages of the first `last` records. Returns the lineage of each
-- record that has one, the ids in each such lineage, and the positions of the
-- records whose lineage is not leased to the holder, if there is one.
local function admit(names, last, holder)
  local lineages, families, refused, i = {}, {}, {}, 0
  for root in string.gmatch(names, '%S+') do
    i = i + 1
    if i <= last and root ~= '-' then
      if families[root] == nil then
        local ids, _, gone = living(root)
        bulk('HDEL', roots, gone)
        families[root] = (holder == '' or #ids > 0 and holder_of(call('HGET', leases, root)) == holder) and ids
      end
      lineages[i] = families[root] and root
      if not lineages[i] then refused[#refused + 1] = i end
    end
  end
  return lineages, families, refused
end

local function note_added(id, failure, bytes, root, families)
  if bytes > 4096 then
    call('ZADD', large, '0', sortable(id) .. ' ' .. id .. ' ' .. bytes .. ' ' .. string.match(failure, '^%S+'))
  end
  if root then
    table.insert(families[root], id)
    call('HSET', roots, id, root)
  end
end

local function save_families(families)
  for root, ids in pairs(families) do
    if ids then call('HSET', members, root, table.concat(ids, ' ')) end
  end
end

-- XADD does not say what it trimmed, so the oldest ids are read beforehand,
-- unless nothing is kept about any record.
local function at_risk(count)
  local ids, after = {}, '0-0'
  if call('EXISTS', large, due, notes, members) == 0 then return ids end
  while after and #ids < count do
    local entries
    entries, after = page(after, math.min(count - #ids, 1000), 2 ^ 24)
    for _, entry in ipairs(entries) do ids[#ids + 1] = entry[1] end
  end
  return ids
end

local function note_trimmed(oldest, count)
  if count == 0 then return end
  call('HINCRBY', meta, 'trimmed', count)
  for i = #oldest, count + 1, -1 do oldest[i] = nil end
  forget(oldest)
end
