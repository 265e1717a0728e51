-- The start of every script that works on one sink. A script that needs only
-- the first few keys may be given only those.
--
-- KEYS[1] stream   the records
-- KEYS[2] meta     hash: the last id, counters, writers
-- KEYS[3] large    sorted set, by name alone: "<sortable id> <id> <bytes> <time>" of each large record
-- KEYS[4] leases   hash: lineage -> "0 <holder>"; format 1 counted takeovers there
-- KEYS[5] due      sorted set: each leased lineage, by the Unix microsecond at which its lease ends
-- KEYS[6] notes    hash: lineage -> note
-- KEYS[7] members  hash: lineage -> its records' ids, unless it is a lone first record
-- KEYS[8] roots    hash: id -> lineage, for each record that is not a first one
local stream, meta, large, leases, due, notes, members, roots = unpack(KEYS)
local call = redis.call
