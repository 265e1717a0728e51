-- Put in front of every script.

-- How long a writer's or reader's last sequence number is kept, in ms.
local SEQUENCE_LIFETIME = 600000

-- Returns the strings that ARGV[i] counts, and the index after them.
local function countedArgs(i)
  local last = i + tonumber(ARGV[i])
  return {unpack(ARGV, i + 1, last)}, last + 1
end
