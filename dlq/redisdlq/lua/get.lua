-- Reads records by id.
--
-- ARGV the ids
--
-- Returns the entries that exist.
local entries = read_all(ARGV)
describe(entries, roots_of(ids_of(entries)))
return entries
