-- Stands before add.lua in place of all other files, when no record is large or has a
-- lineage and nothing is trimmed. KEYS then has a stream and a meta for each of any number of sinks.
local call, stream, meta, large = redis.call, nil, nil, nil
