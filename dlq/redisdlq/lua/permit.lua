-- Checks that the user may run each command that the scripts use: one that was
-- refused midway would leave half a change.
--
-- KEYS a sink's keys
--
-- Returns the commands that the user may not run.
local refused = {}
for line in string.gmatch([[
  EXISTS k,HDEL k f,HGET k f,HGETALL k,HINCRBY k f 1,HMGET k f,HSET k f v,HSETNX k f v,TIME,TYPE k,UNLINK k,
  XADD k * f v,XDEL k 1,XINFO STREAM k,XLEN k,XRANGE k - +,XREVRANGE k + -,ZADD k 0 m,ZMSCORE k m,
  ZRANGEBYLEX k - +,ZRANGEBYSCORE k 0 0,ZREM k m,ZREMRANGEBYLEX k - +,ZREVRANGEBYLEX k + -,ZSCORE k m,]], '[^,]+') do
  for _, key in ipairs(KEYS) do
    local words = {}
    for word in string.gmatch(line, '%S+') do words[#words + 1] = word == 'k' and key or word end
    if not redis.acl_check_cmd(unpack(words)) then
      refused[#refused + 1] = words[1]
      break
    end
  end
end
return refused
