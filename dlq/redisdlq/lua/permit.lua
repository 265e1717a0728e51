-- Checks that the user may run each command that the scripts use: one that was
-- refused midway would leave half a change.
--
-- KEYS    the keys to try each command on
-- ARGV[1] an example of each command, with k for the key, joined by commas
--
-- Returns the commands that the user may not run.
local refused = {}
for line in string.gmatch(ARGV[1], '[^,]+') do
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
