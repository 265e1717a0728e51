-- Put in front of every script.

-- How long the number of a writer's or reader's last turn is kept, in ms.
local TURN_LIFETIME = 600000

-- Returns the strings that ARGV[i] counts, and the index after them.
local function counted(i)
  local last = i + tonumber(ARGV[i])
  return {unpack(ARGV, i + 1, last)}, last + 1
end
