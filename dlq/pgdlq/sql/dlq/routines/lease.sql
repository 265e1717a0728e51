-- In some schemas of format 1, _grants is an array of entries. Callers read both
-- alike, but CREATE OR REPLACE cannot change the type.
IF EXISTS (SELECT FROM pg_proc WHERE proname = 'lease_lineages' AND $text$@schema@.entry[]$text$::regtype = ANY (proallargtypes)) THEN
  DROP PROCEDURE @schema@.lease_lineages;
END IF;

-- lease_lineages leases the lineages of given records, or the next that are free and due.
--   _holder, _ttl        who leases, and for how long
--   _sinks, _keys        the records' ids, if _next is 0
--   _next, _max_bytes    otherwise, how many to take at most
-- Returns
--   _grants              an entry for each record, in binary; data is filled in only for _next
CREATE OR REPLACE PROCEDURE @schema@.lease_lineages(
  _name text, _holder text, _ttl interval, _sinks integer[], _keys bigint[], _next integer, _max_bytes bigint,
  OUT _grants bytea[])
LANGUAGE plpgsql AS $$
DECLARE
  _s         @schema@.sinks;
  _now       timestamptz;
  _roots     bigint[] := '{}';
  _c         record;
  _leased_to bigint;
  _due_floor timestamptz;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);
  _now := clock_timestamp();
  SET LOCAL synchronous_commit = off; -- a crash may forget leases
  _leased_to := _s.leased_to;
  _due_floor := _s.due_floor;

  IF _next = 0 THEN
    _keys := @schema@.keys_of(_s.number, _sinks, _keys);
    _roots := ARRAY(SELECT DISTINCT r.root FROM unnest(_keys) k,
                    LATERAL (SELECT coalesce(lineage, key) AS root FROM @schema@.records WHERE sink = _s.number AND key = k LIMIT 1) r);
  ELSE
    _keys := '{}';
    -- Those that are due again come first, so that a backlog cannot hold them back.
    FOR _c IN
      (SELECT l.root, l.due, r.key, r.size
       FROM (SELECT root, due FROM @schema@.lineages
             WHERE sink = _s.number AND due BETWEEN _s.due_floor AND _now ORDER BY due LIMIT _next) l,
            LATERAL (SELECT key, octet_length(data) AS size FROM @schema@.records WHERE sink = _s.number AND key = l.root
                     UNION ALL
                     (SELECT key, octet_length(data) FROM @schema@.records WHERE lineage = l.root AND sink + 0 = _s.number ORDER BY key)
                     LIMIT 1) r)
      UNION ALL
      (SELECT root, NULL, key, octet_length(data) FROM @schema@.entries
       WHERE sink = _s.number AND key > greatest(_s.leased_to, _s.head - 1)
         AND expired IS NULL AND (lineage IS NULL OR key = members[1])
       ORDER BY key LIMIT _next)
      LIMIT _next
    LOOP
      _roots := _roots || _c.root;
      _keys := _keys || _c.key;
      _due_floor := coalesce(_c.due, _now);
      IF _c.due IS NULL THEN
        _leased_to := _c.key;
      END IF;
      _max_bytes := _max_bytes - _c.size;
      EXIT WHEN _max_bytes <= 0;
    END LOOP;
    IF cardinality(_keys) < _next AND _max_bytes > 0 THEN -- there are no others
      _leased_to := _s.last_key;
      -- Most idle polls write nothing.
      IF cardinality(_keys) > 0 OR _due_floor < _now - interval '10 seconds' THEN
        _due_floor := _now;
      END IF;
    END IF;
  END IF;

  INSERT INTO @schema@.lineages AS l (sink, root, holder, due)
  SELECT _s.number, unnest(_roots), _holder, _now + _ttl
  ON CONFLICT (root, sink) DO UPDATE
  SET holder = _holder, due = excluded.due,
      expired = l.expired + (l.holder IS NOT NULL AND (_next > 0 OR l.holder <> _holder))::integer
  WHERE l.holder IS NULL OR l.holder = _holder OR l.due <= _now;

  _due_floor := least(_due_floor, _now); -- the clock may have stepped back
  IF _leased_to <> _s.leased_to OR _due_floor <> _s.due_floor THEN
    UPDATE @schema@.sinks SET leased_to = _leased_to, due_floor = _due_floor WHERE name = _name;
  END IF;

  -- To send an array of entries, Postgres would take 16 KiB for each and free none until the end.
  _grants := ARRAY(
    SELECT record_send((e.sink, e.key, e.at, e.attempts, e.reason, e.error, e.lineage, CASE WHEN _next > 0 THEN e.data END,
                        e.note, e.members, NULL, e.holder <> _holder, e.expired)::@schema@.entry)
    FROM unnest(_keys) k, LATERAL (SELECT * FROM @schema@.entries WHERE sink = _s.number AND key = k LIMIT 1) e);
  COMMIT;
END
$$;

-- settle_leases renews or releases the leases that _holder has.
--   _sinks, _roots    the lineages
--   _release, _for    for each, whether to release it, and when from now it is due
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
        holder = CASE WHEN NOT _release[_i] THEN holder END,
        expired = CASE WHEN _release[_i] THEN 0 ELSE expired END
    WHERE root = _roots[_i] AND sink = _s.number AND _sinks[_i] = _s.number AND holder = _holder;
    IF NOT FOUND THEN
      _lost := _lost || _i;
    END IF;
    _durable := _durable OR _release[_i] OR _n IS NOT NULL;
  END LOOP;

  IF _s.due_floor > _now THEN -- the clock has stepped back
    UPDATE @schema@.sinks SET due_floor = _now WHERE name = _name;
  END IF;
  IF NOT _durable THEN
    SET LOCAL synchronous_commit = off;
  END IF;
  COMMIT;
  IF _durable AND current_setting('statement_timeout') <> '0' THEN
    PERFORM @schema@.confirm_commit(_began);
  END IF;
END
$$;
