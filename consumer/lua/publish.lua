#!lua flags=allow-oom
-- Publishes values, and returns how many nobody received.
-- KEYS: 1 an unused key in the channel's slot, which brings the script to the
--       node that the channel's subscribers use: Redis counts only its own
-- ARGV: 1 the channel, 2 a channel that must have a subscriber too, or "", then the values
if ARGV[2] ~= '' and redis.call('PUBSUB', 'NUMSUB', ARGV[2])[2] == 0 then
  return #ARGV - 2
end
local unreceived = 0
for i = 3, #ARGV do
  if redis.call('PUBLISH', ARGV[1], ARGV[i]) == 0 then
    unreceived = unreceived + 1
  end
end
return unreceived
