#!lua flags=allow-oom
-- Forgets values that are done with.
-- ARGV: 3... refs
forget(unpack(ARGV, 3))
return 0
