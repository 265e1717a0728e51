-- In some schemas of format 1, _grants is an array of entries. Callers read both
-- alike, but CREATE OR REPLACE cannot change the type.
IF EXISTS (SELECT FROM pg_proc WHERE proname = 'lease_lineages' AND $text$@schema@.entry[]$text$::regtype = ANY (proallargtypes)) THEN
  DROP PROCEDURE @schema@.lease_lineages;
END IF;

-- lease_lineages leases the lineages of given records.
--   _holder, _ttl        who leases, and for how long
--   _sinks, _keys        the records' ids
--   _next, _max_bytes    unused; they keep the call the same as in format 1
-- Returns
--   _grants              an entry for each record, in binary and without its data
CREATE OR REPLACE PROCEDURE @schema@.lease_lineages(
  _name text, _holder text, _ttl interval, _sinks integer[], _keys bigint[], _next integer, _max_bytes bigint,
  OUT _grants bytea[])
LANGUAGE plpgsql AS $$
DECLARE
  _s   @schema@.sinks;
  _now timestamptz;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);
  _now := clock_timestamp();
  SET LOCAL synchronous_commit = off; -- a crash may forget leases
  _keys := @schema@.keys_of(_s.number, _sinks, _keys);

  -- Under the sink's lock, what this reads of a lineage is still true when it writes.
  WITH asked AS MATERIALIZED (
    SELECT key, at, attempts, reason, error, lineage, root, note, members, expired IS NOT NULL AS leased_before,
           CASE WHEN holder <> _holder THEN (SELECT due > _now FROM @schema@.lineages WHERE sink = _s.number AND root = e.root)
                ELSE false END AS busy
    FROM unnest(_keys) k, LATERAL (SELECT * FROM @schema@.entries WHERE sink = _s.number AND key = k LIMIT 1) e
  ), created AS (
    INSERT INTO @schema@.lineages (sink, root, holder, due)
    SELECT _s.number, root, _holder, _now + _ttl FROM (SELECT DISTINCT root FROM asked WHERE NOT leased_before ORDER BY root) fresh
  ), taken AS (
    UPDATE @schema@.lineages SET holder = _holder, due = _now + _ttl
    WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM @schema@.lineages WHERE sink = _s.number AND root = asked.root)
                            FROM asked WHERE leased_before AND NOT busy))
  )
  -- To send an array of entries, Postgres would take 16 KiB for each and free none until the end.
  SELECT ARRAY(SELECT record_send((_s.number, key, at, attempts, reason, error, lineage, NULL,
                                   note, members, NULL, busy, 0)::@schema@.entry) FROM asked)
  INTO _grants;
  COMMIT;
END
$$;

-- settle_leases renews or releases the leases that _holder has.
--   _sinks, _roots    the lineages
--   _release, _for    for each, whether to release it, or else how long from now it lasts
--   _note             for each, its new note, or NULL to keep the old
-- Returns
--   _lost             the places, from 1, of the lineages that _holder does not have
CREATE OR REPLACE PROCEDURE @schema@.settle_leases(
  _name text, _holder text, _sinks integer[], _roots bigint[], _release boolean[], _for interval[], _note bytea[],
  OUT _lost integer[])
LANGUAGE plpgsql AS $$
DECLARE
  _began   timestamptz := now();
  _s       @schema@.sinks;
  _now     timestamptz;
  _durable boolean := false;
  _n       bytea;
  _i       integer := 0;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);
  _now := clock_timestamp();

  FOREACH _n IN ARRAY _note LOOP
    _i := _i + 1;
    UPDATE @schema@.lineages
    SET due = _now + _for[_i], note = coalesce(_n, note),
        holder = CASE WHEN NOT _release[_i] THEN holder END
    WHERE root = _roots[_i] AND sink = _s.number AND _sinks[_i] = _s.number AND holder = _holder;
    IF NOT FOUND THEN
      _lost := _lost || _i;
    END IF;
    _durable := _durable OR _release[_i] OR _n IS NOT NULL;
  END LOOP;

  IF NOT _durable THEN
    SET LOCAL synchronous_commit = off;
  END IF;
  COMMIT;
  IF _durable AND current_setting('statement_timeout') <> '0' THEN
    PERFORM @schema@.confirm_commit(_began);
  END IF;
END
$$;
