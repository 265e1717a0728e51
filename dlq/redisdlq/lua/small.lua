-- Answers for plan.lua if the sink has no large record. Alone, it otherwise returns nothing.
if call('EXISTS', large) == 0 then
  local newest = call('XREVRANGE', stream, '+', '-', 'COUNT', '1')[1]
  return {'', 0, notes and call('EXISTS', notes) or 0, newest and newest[1] or ''}
end
