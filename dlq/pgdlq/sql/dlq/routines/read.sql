-- The reads. Each is STABLE, so it sees one snapshot, and takes no lock.

-- get_entries returns the records that exist, in the order asked.
--   _sinks, _keys    the ids
CREATE OR REPLACE FUNCTION @schema@.get_entries(_sinks integer[], _keys bigint[]) RETURNS SETOF @schema@.entry
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM @schema@.use_indexes();
  RETURN QUERY
  SELECT e.sink, e.key, e.at, e.attempts, e.reason, e.error, e.lineage, e.data, e.note, e.members,
         (SELECT name COLLATE "default" FROM @schema@.sinks WHERE number = e.sink), NULL::boolean, NULL::integer
  FROM unnest(_sinks, _keys) AS id (s, k),
       LATERAL (SELECT * FROM @schema@.entries WHERE sink = s AND key = k LIMIT 1) e;
END
$$;

-- scan_records returns a range of one sink's log, then a row of NULLs if the range has more.
--   _after_ms, _after_n, _before_ms, _before_n    the bounds, which need not be ids of this sink
--   _limit, _max_bytes                            when to stop; a body past them is never read
--   _notes                                        whether to fill in notes
CREATE OR REPLACE FUNCTION @schema@.scan_records(
  _name text, _after_ms bigint, _after_n bigint, _before_ms bigint, _before_n bigint,
  _reverse boolean, _limit integer, _max_bytes bigint, _notes boolean) RETURNS SETOF @schema@.entry
LANGUAGE plpgsql STABLE AS $$
DECLARE
  _sink integer;
  _low  bigint;
  _high bigint;
  _e    @schema@.entry;
  _left integer := _limit;
BEGIN
  PERFORM @schema@.use_indexes();
  SELECT number,
         greatest(head, _after_ms * 1000 + least(greatest(_after_n - number * 1000::bigint, -1), 999) + 1),
         _before_ms * 1000 + least(greatest(_before_n - number * 1000::bigint, 0), 1000) - 1
  INTO _sink, _low, _high FROM @schema@.sinks WHERE name = _name;

  FOR _e IN
    SELECT sink, key, at, attempts, reason, error, lineage, data,
           CASE WHEN _notes THEN (SELECT note FROM @schema@.lineages WHERE sink = r.sink AND root = coalesce(r.lineage, r.key)) END,
           NULL::bigint[], NULL::text, NULL::boolean, NULL::integer
    FROM ((SELECT * FROM @schema@.records WHERE NOT _reverse AND sink = _sink AND key BETWEEN _low AND _high ORDER BY key LIMIT _limit + 1)
          UNION ALL
          (SELECT * FROM @schema@.records WHERE _reverse AND sink = _sink AND key BETWEEN _low AND _high ORDER BY key DESC LIMIT _limit + 1)) r
  LOOP
    IF _left = 0 OR _max_bytes <= 0 THEN
      RETURN NEXT NULL;
      RETURN;
    END IF;
    RETURN NEXT _e;
    _left := _left - 1;
    _max_bytes := _max_bytes - octet_length(_e.data);
  END LOOP;
END
$$;

-- stat_sinks describes one sink or, given '', all of them.
CREATE OR REPLACE FUNCTION @schema@.stat_sinks(_name text)
RETURNS TABLE (_sink_name text, _count bigint, _trimmed bigint, _oldest timestamptz, _first_hour integer, _hourly integer[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM @schema@.use_indexes();
  RETURN QUERY
  SELECT name, count, trimmed,
         (SELECT at FROM @schema@.records WHERE sink = s.number AND key >= s.head ORDER BY key LIMIT 1),
         first_hour, hourly
  FROM (SELECT * FROM @schema@.sinks WHERE name = _name
        UNION ALL
        SELECT * FROM @schema@.sinks WHERE _name = '') s
  ORDER BY name;
END
$$;
