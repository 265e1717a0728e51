#!lua flags=allow-oom
-- Puts this worker's values back on the list's right end, in their order.
-- ARGV: 3... the refs to keep, behind their count; then pairs of a ref and a
--       value to put back in place of its own
local keep, rest = refsToKeep()
local instead, refs = {}, {}
for i = rest, #ARGV, 2 do instead[ARGV[i]] = ARGV[i + 1] end
for _, ref in ipairs(redis.call('ZRANGE', leases, 0, -1)) do
  if ref:sub(1, #worker) == worker and not keep[ref] then refs[#refs + 1] = ref end
end
table.sort(refs)
for i = #refs, 1, -1 do
  local value = redis.call('HGET', held, refs[i])
  if value then redis.call('RPUSH', source, instead[refs[i]] or value) end
  forget(refs[i])
end
redis.call('DEL', lastSequence)
return 0
