-- Reads ranges of one sink's queues.
--
-- ARGV[1] the caller's time
-- ARGV[2] the most bytes
-- then, for each range: the bounds in index to read from and to, and in one
-- string: 'f' for fresh, 'n' for newest or 't' for timed; the most rows; the most
-- bytes; and the seqs to skip
--
-- Returns the rows, and for each range: its number of rows, 1 if it has more, and the next one's due time.
local now, budget = tonumber(ARGV[1]), tonumber(ARGV[2])

-- The headers of all ranges are read at once, and only then say what fits.
local ranges, candidates, n = {}, {}, 0
for a = 3, #ARGV, 3 do
  local details = ARGV[a + 2]
  local kind, limit, bytes, at = decode('>c1I8I8', details)
  local skip, skips = {}, (#details - at + 1) / 8
  for from = at, #details, 8 do skip[sub(details, from, from + 7)] = true end
  local members = call(kind == 'n' and 'ZREVRANGEBYLEX' or 'ZRANGEBYLEX', index, ARGV[a], ARGV[a + 1], 'LIMIT', '0', digits(limit + skips + 1))
  local last, next_due = n + limit, false
  for i = 1, #members do
    local member = members[i]
    local seq = sub(member, -8)
    if not skip[seq] then
      local due = kind == 't' and number_of(member, #member - 15) or 0
      if n == last or due > now then
        next_due = due
        break
      end
      n = n + 1
      candidates[n] = seq
    end
  end
  ranges[#ranges + 1] = {n, bytes, next_due}
end

local all, seqs, found, results, from, taken = bulk('HMGET', headers, candidates), {}, {}, {}, 1, 0
for r, range in ipairs(ranges) do
  local last, bytes, next_due, before = range[1], range[2], range[3], taken
  for i = from, last do
    if bytes <= 0 or budget <= 0 then
      next_due = due_of(all[i])
      break
    end
    local size = size_of(all[i])
    bytes, budget, taken = bytes - size, budget - size, taken + 1
    seqs[taken], found[taken] = candidates[i], all[i]
  end
  results[r], from = encode('>I8BI8', taken - before, next_due and 1 or 0, next_due or 0), last + 1
end
return {rows_reply(seqs, found, true), table.concat(results)}
