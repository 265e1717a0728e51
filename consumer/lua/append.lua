#!lua
-- Adds messages to a stream or list, once however often the client resends.
-- KEYS: 1 the stream or list, 2 the writer's last sequence number
-- ARGV: 1 this call's sequence number, 2 "stream" or "list", then each message's strings behind their count
local last = tonumber(redis.call('GET', KEYS[2]) or 0)
local sequence = tonumber(ARGV[1])
local i = 3
while sequence > last and i <= #ARGV do
  local letter
  letter, i = countedArgs(i)
  if ARGV[2] == 'stream' then
    redis.call('XADD', KEYS[1], '*', unpack(letter))
  else
    redis.call('LPUSH', KEYS[1], letter[1])
  end
end
-- A repeat writes too, so that a WAIT after it covers the first write.
redis.call('SET', KEYS[2], math.max(sequence, last), 'PX', SEQUENCE_LIFETIME)
return 0
