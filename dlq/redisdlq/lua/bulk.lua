-- Applies a command to a list of any length, which unpack alone cannot, and
-- returns the replies of one that answers with a list.
local function bulk(command, key, list)
  local replies = {}
  for from = 1, #list, 4000 do
    local part = redis.call(command, key, unpack(list, from, math.min(from + 3999, #list)))
    if from == 1 then
      replies = part
    elseif type(part) == 'table' then
      for i = 1, #part do replies[from + i - 1] = part[i] end
    end
  end
  return replies
end
