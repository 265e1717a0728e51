-- Finds rows in the order of their seq.
--
-- ARGV[1] the sink, or '' for any
-- ARGV[2], ARGV[3] the seqs that the range lies between
-- ARGV[4] '1' for newest first
-- ARGV[5], ARGV[6] the most rows and bytes; with 0 bytes no body is read
-- ARGV[7] what follows: 'seqs', 'ids', or 'prefixes' of members that end in a seq
--
-- Returns the rows, 1 if there are more, and for each row a digit that is 1 if it is held.
local own_sink, after, before = ARGV[1], number_of(ARGV[2]), number_of(ARGV[3])
local reverse, limit, budget, by = ARGV[4] == '1', tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7]

-- The best limit + 1 seqs so far. Once there are enough, the range narrows to them.
local best, seen = {}, {}
local function trim()
  table.sort(best, reverse and function(a, b) return a > b end or nil)
  for i = #best, limit + 2, -1 do best[i] = nil end
  if #best > limit then
    if reverse then after = best[#best] else before = best[#best] end
  end
end

local function consider(seq)
  local n = number_of(seq)
  if n > after and n < before and not seen[n] then best[#best + 1], seen[n] = n, true end
end

local function consider_seqs(seqs)
  for i, header in ipairs(bulk('HMGET', headers, seqs)) do
    if header and (own_sink == '' or address_of(header) == own_sink) then consider(seqs[i]) end
  end
end

local function consider_prefix(prefix)
  local command, from, to = 'ZRANGEBYLEX', '(' .. prefix .. bytes_of(after), '(' .. prefix .. bytes_of(before)
  if reverse then command, from, to = 'ZREVRANGEBYLEX', to, from end
  for _, member in ipairs(call(command, index, from, to, 'LIMIT', '0', limit + 1)) do consider(sub(member, -8)) end
  if #best > 2 * limit then trim() end
end

local given = {}
for a = 8, #ARGV do given[a - 7] = ARGV[a] end
if by == 'seqs' then
  consider_seqs(given)
elseif by == 'prefixes' then
  for _, prefix in ipairs(given) do consider_prefix(prefix) end
else
  local seqs = {}
  for i, seq in ipairs(bulk('HMGET', ids, given)) do
    seqs[#seqs + 1] = seq or nil
    local prefix = 'i' .. given[i]
    if own_sink ~= '' then
      consider_prefix(prefix .. own_sink)
    else
      for sink in sinks_after(prefix) do consider_prefix(prefix .. sink) end
    end
  end
  consider_seqs(seqs)
end
trim()

local candidates, seqs, found, held, key_is_held = {}, {}, {}, {}, {}
for i = 1, math.min(#best, limit) do candidates[i] = bytes_of(best[i]) end
local with_bodies = budget > 0
for i, header in ipairs(bulk('HMGET', headers, candidates)) do
  if with_bodies and budget <= 0 then break end
  local key = key_of(header)
  if key and not key_is_held[key] then key_is_held[key] = select(2, front_of(key)) == HOLD and '1' or '0' end
  seqs[i], found[i], held[i], budget = candidates[i], header, key and key_is_held[key] or '0', budget - size_of(header)
end
return {rows_reply(seqs, found, with_bodies), #best > #seqs and 1 or 0, table.concat(held)}
