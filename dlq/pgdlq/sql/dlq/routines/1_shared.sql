-- What the routines share.
--
-- Each write is a procedure that takes its sink's lock, does its work and
-- commits before it replies. So a client that freezes or vanishes holds no
-- lock, keys grow in commit order, and, with one lock a call, none deadlocks.
-- A write must see what the lock's last holder committed, so each procedure
-- first leaves any stricter isolation level.

-- Plans outlive the table sizes they were made for: a queue is empty one minute
-- and huge the next. This pins them to indexes until the transaction ends.
CREATE OR REPLACE FUNCTION @schema@.use_indexes() RETURNS text LANGUAGE sql AS $$
  SELECT set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
      || set_config('jit', 'off', true) || set_config('plan_cache_mode', 'force_generic_plan', true)
$$;

-- Takes a sink's lock and returns its row, which is all NULL for a new sink.
-- The lock is advisory because a row lock would make every idle poll a write.
CREATE OR REPLACE FUNCTION @schema@.lock_sink(_name text, OUT _s @schema@.sinks) LANGUAGE plpgsql AS $$
DECLARE
  _unused text := @schema@.use_indexes() || pg_advisory_xact_lock(hashtextextended(_name, @salt@))::text;
BEGIN
  SELECT * INTO _s FROM @schema@.sinks WHERE name = _name;
END
$$;

-- Follows the commit of a call that began at the given time. Inside a procedure,
-- statement_timeout also ends the wait for a synchronous standby, with only a warning.
CREATE OR REPLACE FUNCTION @schema@.confirm_commit(_began timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF clock_timestamp() - _began >= current_setting('statement_timeout')::interval THEN
    RAISE query_canceled USING MESSAGE = 'statement_timeout passed during the commit, so a synchronous standby may not have it';
  END IF;
END
$$;

-- Deletes records of a locked sink, and the state of lineages that this ends.
-- Returns the sink's row with a new count and head, for the caller to save.
CREATE OR REPLACE FUNCTION @schema@.drop_records(INOUT _s @schema@.sinks, _keys bigint[]) LANGUAGE plpgsql AS $$
DECLARE
  _roots bigint[];
  _later bigint[]; -- roots whose first record may remain
BEGIN
  WITH gone AS (
    DELETE FROM @schema@.records
    WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM @schema@.records WHERE sink = _s.number AND key = k)
                            FROM unnest(_keys) k))
    RETURNING key, lineage)
  SELECT _s.count - count(*), array_agg(key) FILTER (WHERE lineage IS NULL), array_agg(lineage) FILTER (WHERE lineage IS NOT NULL)
  INTO _s.count, _roots, _later FROM gone;

  IF _later IS NOT NULL THEN
    _roots := _roots || ARRAY(SELECT k FROM unnest(_later) k
                              WHERE (SELECT key FROM @schema@.records WHERE sink = _s.number AND key = k) IS NULL);
  END IF;
  DELETE FROM @schema@.lineages
  WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM @schema@.lineages WHERE sink = _s.number AND root = k)
                          FROM unnest(_roots) k
                          WHERE (SELECT key FROM @schema@.records WHERE lineage = k AND sink + 0 = _s.number LIMIT 1) IS NULL));

  _s.head := coalesce((SELECT key FROM @schema@.records WHERE sink = _s.number AND key >= _s.head ORDER BY key LIMIT 1),
                      _s.last_key + 1);
END
$$;

-- Of ids given as sink numbers and keys, the keys that belong to one sink, in order.
CREATE OR REPLACE FUNCTION @schema@.keys_of(_sink integer, _sinks integer[], _keys bigint[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN ARRAY(SELECT k FROM unnest(_sinks, _keys) AS id (s, k) WHERE s = _sink);
END
$$;
