-- Reads when the lineages of a format 1 outbox are due. There, a released
-- lineage stayed in due, with the time of its next attempt.
--
-- ARGV the lineages
--
-- Returns, for each, {1 if it has a holder, the microseconds until it is due}.
local now, holders, reply = tonumber(score(call('TIME'), 0)), bulk('HMGET', leases, ARGV), {}
for i, at in ipairs(bulk('ZMSCORE', due, ARGV)) do
  reply[i] = {holders[i] and 1 or 0, at and at - now or 0}
end
return reply
