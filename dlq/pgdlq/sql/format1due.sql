-- When the lineages of a format 1 outbox are due.
--   $1, $2  the lineages' sink numbers and keys
-- Returns, for each in order, whether it has a holder, and the microseconds until it is due.
SELECT l.holder IS NOT NULL, coalesce(extract(epoch FROM l.due - now()) * 1000000, 0)::bigint
FROM unnest($1, $2) WITH ORDINALITY AS id (s, k, place)
LEFT JOIN LATERAL (SELECT holder, due FROM @schema@.lineages WHERE root = k AND sink = s LIMIT 1) l ON true
ORDER BY place
