#!lua flags=no-writes
-- Returns a page of dead letters, oldest first: a stream's entries, or a list's values.
-- KEYS: 1 the dead-letter key
-- ARGV: 1 "stream" or "list", 2 the id to read after, or how many values to skip
--       at the right end, 3 how many
local page, bytes, cursor = {}, 0, ARGV[2]
while #page < tonumber(ARGV[3]) and bytes < MAX_READ_BYTES do
  local entry
  if ARGV[1] == 'stream' then
    entry = redis.call('XRANGE', KEYS[1], '(' .. cursor, '+', 'COUNT', 1)[1]
    if not entry then break end
    cursor = entry[1]
    for _, s in ipairs(entry[2]) do bytes = bytes + #s end
  else
    entry = redis.call('LINDEX', KEYS[1], -cursor - #page - 1)
    if not entry then break end
    bytes = bytes + #entry
  end
  page[#page + 1] = entry
end
return page
