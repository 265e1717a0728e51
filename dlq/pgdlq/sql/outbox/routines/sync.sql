-- read_changes says what has happened since an earlier call. Its results are those of sync_entries.
CREATE OR REPLACE FUNCTION @schema@.read_changes(
  _since bigint, _cursor bigint, _writer text,
  OUT _now timestamptz, OUT _names bytea[], OUT _values bytea[], OUT _versions bigint[], OUT _ttls bigint[],
  OUT _version bigint, OUT _lanes bytea[], OUT _timed boolean[], OUT _next_cursor bigint, OUT _missed boolean, OUT _more boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  _bytes bigint := 0;
  _r     record;
BEGIN
  _now := clock_timestamp();
  _more := false;
  SELECT h.version, h.seq, coalesce(_cursor NOT BETWEEN h.forgotten AND h.seq, false) INTO _version, _next_cursor, _missed
  FROM @schema@.highest() h;

  IF _since < _version THEN
    FOR _r IN SELECT * FROM @schema@.shared_entries WHERE version > _since AND (expires > _now) IS NOT FALSE ORDER BY version LIMIT 1001 LOOP
      IF cardinality(_versions) = 1000 OR _bytes > 16777216 THEN
        _more := true;
        _version := _versions[cardinality(_versions)];
        EXIT;
      END IF;
      _names := array_append(_names, _r.name);
      _values := array_append(_values, _r.value);
      _versions := array_append(_versions, _r.version);
      _ttls := array_append(_ttls, coalesce(@schema@.micros(_r.expires) - @schema@.micros(_now), 0));
      _bytes := _bytes + coalesce(octet_length(_r.value), 0);
    END LOOP;
  END IF;

  IF _cursor < _next_cursor AND NOT _missed THEN
    WITH page AS (
      SELECT * FROM (SELECT *, sum(cardinality(lanes)) OVER (ORDER BY last_seq ROWS UNBOUNDED PRECEDING) - cardinality(lanes) AS before
                     FROM @schema@.puts WHERE last_seq > _cursor ORDER BY last_seq LIMIT 1000) p
      WHERE before < 20000)
    SELECT array_agg(lane), array_agg(timed), (SELECT max(last_seq) FROM page) INTO _lanes, _timed, _cursor
    FROM (SELECT lane, bool_or(timed) AS timed FROM (SELECT unnest(lanes) lane, unnest(timed) timed FROM page WHERE (writer = _writer) IS NOT TRUE) noticed
          GROUP BY lane) by_lane;
    _more := _more OR _cursor < _next_cursor;
    _next_cursor := _cursor;
  END IF;
END
$$;

-- sync_entries writes entries, and then says what has changed.
--   _name ... _ttl       the writes; a version of -1 is any, and a TTL is microseconds, or 0 for ever
--   _since, _cursor      the last version and seq seen; a NULL _cursor asks for no notices
--   _writer              whose puts need no notices
--   _seen, _from         see arrivals_from
-- Returns
--   _arrivals            whether any waits; true if _seen does not hold
--   _written             for each write, its new version, or 0 if it was refused
--   _names ... _ttls     the entries, and in _version the next _since
--   _lanes, _timed       the notices, unless _missed
CREATE OR REPLACE PROCEDURE @schema@.sync_entries(
  _name bytea[], _value bytea[], _expected bigint[], _ttl bigint[], _since bigint, _cursor bigint, _writer text,
  _seen text, _from bigint, OUT _arrivals boolean,
  OUT _written bigint[], OUT _now timestamptz, OUT _names bytea[], OUT _values bytea[], OUT _versions bigint[], OUT _ttls bigint[],
  OUT _version bigint, OUT _lanes bytea[], OUT _timed boolean[], OUT _next_cursor bigint, OUT _missed boolean, OUT _more boolean)
LANGUAGE plpgsql AS $$
DECLARE
  _began timestamptz := now();
  _old   record;
  _w     record;
BEGIN
  IF _name <> '{}' THEN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
      COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM @schema@.pin_plans(), @schema@.take_lock('entries');
    _now := clock_timestamp();
    -- Following the clock keeps versions growing after a failover that lost writes.
    SELECT greatest(version, @schema@.micros(_now)) INTO _version FROM @schema@.highest();
    FOR _w IN SELECT unnest(_name) AS name, unnest(_value) AS value, unnest(_expected) AS expected, unnest(_ttl) AS ttl LOOP
      -- Locking the row is a write, so even a refused repeat waits for a synchronous standby.
      -- With "name =", the primary key could give the order too.
      SELECT version, expires <= _now AS expired INTO _old
      FROM @schema@.shared_entries WHERE name >= _w.name AND name <= _w.name ORDER BY name DESC, version DESC LIMIT 1 FOR UPDATE;
      IF _w.expected IN (-1, CASE WHEN _old.expired THEN 0 ELSE coalesce(_old.version, 0) END) THEN
        _version := _version + 1;
        DELETE FROM @schema@.shared_entries WHERE version = _old.version;
        INSERT INTO @schema@.shared_entries VALUES (_version, _now + nullif(_w.ttl, 0) * interval '1 microsecond', _w.name, _w.value);
        _written := _written || _version;
      ELSE
        _written := _written || 0::bigint;
      END IF;
    END LOOP;
  ELSE
    PERFORM @schema@.pin_plans();
  END IF;

  SELECT * INTO _now, _names, _values, _versions, _ttls, _version, _lanes, _timed, _next_cursor, _missed, _more
  FROM @schema@.read_changes(_since, _cursor, _writer);
  _arrivals := NOT @schema@.still_holds(_seen) OR @schema@.has_arrivals(_seen, _from);
  IF _name <> '{}' THEN
    COMMIT;
    PERFORM @schema@.check_commit(_began);
  END IF;
END
$$;
