-- Counts, at one instant, what a source has yet to settle.
-- KEYS: 1 the stream or list; then the consumer's own keys that hold messages in progress
-- Returns the unread, the pending, and the own keys that exist. A stream's unread count as one.
local unread, pending = 0, 0
local form = redis.call('TYPE', KEYS[1]).ok
if form == 'list' then
  unread = redis.call('LLEN', KEYS[1])
elseif form == 'stream' then
  local group, fields = {}, redis.call('XINFO', 'GROUPS', KEYS[1])[1]
  for i = 1, #fields, 2 do group[fields[i]] = fields[i + 1] end
  unread = #redis.call('XRANGE', KEYS[1], '(' .. group['last-delivered-id'], '+', 'COUNT', 1)
  pending = group.pending
end
return {unread, pending, redis.call('EXISTS', unpack(KEYS, 2))}
