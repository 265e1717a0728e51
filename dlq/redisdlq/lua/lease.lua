-- Leases the lineages of given records.
--
-- ARGV[1] the holder
-- ARGV[2] the lease's length in microseconds
-- then the ids
--
-- Returns the entries that exist, without their fields.
local wrong = wrong_type()
if wrong then return wrong end
local entries, none = read_all({unpack(ARGV, 3)}), {}
for _, entry in ipairs(entries) do entry[2] = none end
return grant(entries, roots_of(ids_of(entries)), ARGV[1], call('TIME'), ARGV[2], true)
