-- Reads a page of the unique ids.
--
-- ARGV[1] the cursor, or '' for the first page
-- ARGV[2] about how many
--
-- Returns the next cursor, or '' at the end; and in one string, each id followed
-- by the time until which it holds.
local cursor, found = unpack(call('ZSCAN', uniques, ARGV[1] == '' and '0' or ARGV[1], 'COUNT', ARGV[2]))
for i = 2, #found, 2 do found[i] = bytes_of(tonumber(found[i])) end
return {cursor == '0' and '' or cursor, table.concat(found)}
