-- Does what add_records would for one first-time record, if that is simple: its
-- writer was the sink's last, it falls in the same hour, and there is room.
-- Otherwise it changes nothing and returns no row.
--   $1         the sink's name
--   $2, $3     the idempotency key
--   $4         the capacity or max_len; 0 is none
--   $5         the hour of $6
--   $6 - $10   the record's at, attempts, reason, error and data
-- Returns the record's sink number and key.
--
-- The snapshot is older than the lock, but under read committed UPDATE checks
-- and changes the row's newest version.
WITH s AS (
  UPDATE @schema@.sinks
  SET count = count + 1, hourly[25] = hourly[25] + 1, seq = $3, taken = 1, skipped = NULL,
      last_key = greatest(last_key + 1, floor(date_part('epoch', now()) * 1000)::bigint * 1000),
      first_key = greatest(last_key + 1, floor(date_part('epoch', now()) * 1000)::bigint * 1000)
  WHERE name = $1 AND writer = $2 AND seq < $3 AND ($4 = 0 OR count < $4) AND first_hour = $5 - 24
    AND pg_advisory_xact_lock(hashtextextended($1, @salt@)) IS NOT NULL
  RETURNING number, last_key)
INSERT INTO @schema@.records
SELECT number, $7, last_key, $6, NULL, $8, $9, $10 FROM s
RETURNING sink, key
