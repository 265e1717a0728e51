-- Describes the outbox.
--
-- Returns the number of bodies, the time of the oldest batch of receipts, the
-- bytes of all batches, and then for each sink, in no order: its name, its
-- messages, its holds and when its oldest message was accepted.
local batch = call('ZRANGEBYLEX', history, '-', '+', 'LIMIT', '0', '1')[1]
local reply = {call('HLEN', bodies), batch and number_of(batch, 9) or 0, tonumber(call('HGET', meta, 'history_bytes') or 0)}
local listed = {}
for _, kind in ipairs({'s', 'h'}) do
  for sink in sinks_after(kind) do
    if not listed[sink] then
      local oldest = first('s' .. sink)
      listed[sink] = true
      reply[#reply + 1] = {sub(sink, 1, -2), count('s' .. sink), count('h' .. sink), oldest and accepted(sub(oldest, -8)) or 0}
    end
  end
end
return reply
