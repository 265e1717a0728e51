-- Looks through a bounded stretch of the history, newest first.
--
-- ARGV[1] the id to start below, or ''
-- ARGV[2] the sink, or ''
-- ARGV[3] what a batch's keys must contain, or ''
-- ARGV[4] the most batches
--
-- Returns the id to go on from, or '' at the end; the members found; and their data.
local from, sink, wanted, limit = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local found, batch_ids = {}, {}
-- Each batch costs the bytes that it makes the server copy, and 1 KiB for the rest.
local budget, step = 4 * 2 ^ 20, math.min(limit + 1, 128)

local function reply(onward) return {onward, found, bulk('HMGET', receipts, batch_ids)} end

while true do
  local members = call('ZREVRANGEBYLEX', history, from == '' and '+' or '(' .. from, '-', 'LIMIT', '0', step)
  for _, member in ipairs(members) do
    if #found == limit or budget <= 0 then return reply(from) end
    from, budget = sub(member, 1, 8), budget - #member - 1024
    local sink_end = string.find(member, '\0', 25, true)
    if (sink == '' or sub(member, 25, sink_end) == sink) and (wanted == '' or string.find(member, wanted, sink_end + 1, true)) then
      found[#found + 1], batch_ids[#batch_ids + 1], budget = member, from, budget - number_of(member, 17)
    end
  end
  if #members < step then return reply('') end
  step = math.min(2 * step, 128)
end
