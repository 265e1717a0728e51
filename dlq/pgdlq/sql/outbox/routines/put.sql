-- judge_rows decides which rows of a put are stored, and records their unique ids.
-- The arguments are those of put_rows, but that _sink_room is 0 if there is surely room.
CREATE OR REPLACE FUNCTION @schema@.judge_rows(
  _now bigint, _sink_room bigint, _crowded bigint, _tenant_room bigint, _sinks text[],
  _sink_of integer[], _lane bytea[], _rank smallint[], _unique uuid[], _until bigint[], _force boolean[],
  OUT _outcomes smallint[])
LANGUAGE plpgsql AS $$
DECLARE
  _counts    bigint[];  -- each sink's messages
  _tenant_of integer[]; -- for each row, the first row of its tenant
  _waiting   bigint[];  -- at those places, the tenant's messages
  _s         integer;
BEGIN
  IF _sink_room > 0 THEN
    PERFORM @schema@.take_sink_lock(name) FROM unnest(_sinks) name;
    _counts := ARRAY(SELECT p.count + s.count FROM unnest(_sinks) name, @schema@.last_totals(name, true) p, @schema@.last_totals(name, false) s);
    WITH given AS (SELECT i, substr(lane, 1, length(lane) - 1) AS tenant
                   FROM unnest(_lane) WITH ORDINALITY AS g (lane, i)),
    counted AS (
      SELECT tenant, min(i) AS first, sum(n) AS n
      FROM (SELECT tenant, min(i) AS i,
                   (SELECT sum(count) FROM @schema@.lanes WHERE lane > tenant AND lane < tenant || '\xff'::bytea) AS n
            FROM given GROUP BY tenant
            UNION ALL
            SELECT substr(lane, 1, length(lane) - 1), NULL, delta
            FROM unnest(_sinks, _counts) AS s (name, count), @schema@.unfolded(s.name)
            WHERE s.count + cardinality(_rank) > _crowded) parts
      GROUP BY tenant HAVING min(i) IS NOT NULL)
    SELECT array_agg(first ORDER BY i), array_agg(coalesce(n, 0) ORDER BY i) INTO _tenant_of, _waiting
    FROM given FULL JOIN counted USING (tenant); -- a full join cannot be planned as a nested loop
  END IF;

  _outcomes := array_fill(0, ARRAY[cardinality(_rank)]);
  FOR i IN 1 .. cardinality(_rank) LOOP
    _s := _sink_of[i];
    IF _until[i] > 0 THEN
      IF (SELECT until FROM @schema@.unique_ids WHERE id = _unique[i]) > _now THEN
        _outcomes[i] := 1;
        CONTINUE;
      END IF;
    END IF;
    IF _sink_room > 0 AND _rank[i] > -2 AND _force[i] IS NOT TRUE THEN
      IF _counts[_s] >= _sink_room THEN
        _outcomes[i] := 2;
        CONTINUE;
      -- The lane of the empty tenant is four bytes longer than its sink's name.
      ELSIF _counts[_s] >= _crowded AND _waiting[_tenant_of[i]] >= _tenant_room AND length(_lane[i]) > length(_sinks[_s]) + 4 THEN
        _outcomes[i] := 3;
        CONTINUE;
      END IF;
    END IF;
    IF _sink_room > 0 AND _rank[i] > -2 THEN
      _counts[_s] := _counts[_s] + 1;
      _waiting[_tenant_of[i]] := _waiting[_tenant_of[i]] + 1;
    END IF;
    IF _until[i] > 0 THEN
      -- The extra minute allows for callers whose clocks differ.
      INSERT INTO @schema@.unique_ids
      VALUES (_unique[i], _until[i], now() + greatest(_until[i] - _now, 0) * interval '1 microsecond' + interval '1 minute')
      ON CONFLICT (id) DO UPDATE SET until = excluded.until, expires = excluded.expires;
    END IF;
  END LOOP;
END
$$;

-- find_fronts gives the outcome -1 to the rows of a put that are at the front of their keys: of each
-- key's new rows the first, unless an older row comes before it. The arguments are those of put_rows.
CREATE OR REPLACE FUNCTION @schema@.find_fronts(
  _sinks text[], _sink_of integer[], _lane bytea[], _order_key bytea[], _rank smallint[], INOUT _outcomes smallint[])
LANGUAGE plpgsql AS $$
DECLARE
  _firsts    integer[];
  _displaced bigint[];
  _in_use    boolean;
  _locked    boolean := false;
  _i         integer;
BEGIN
  -- A settle may be removing an older row, and would not see the one behind it.
  -- So if a key has any, the search is made again under the settles' lock.
  LOOP
    SELECT array_agg(i) FILTER (WHERE old.seq IS NULL OR old.rank > _rank[i]),
           array_agg(old.seq) FILTER (WHERE old.rank > _rank[i]), count(old.seq) > 0
    INTO _firsts, _displaced, _in_use
    FROM (SELECT lane, order_key, (min(rank * 4294967296 + i) & 4294967295)::integer AS i
          FROM (SELECT generate_series(1, cardinality(_rank)) i, unnest(_lane) lane, unnest(_order_key) order_key, unnest(_rank) rank) given
          WHERE order_key IS NOT NULL AND _outcomes[i] = 0 GROUP BY lane, order_key) g
    LEFT JOIN LATERAL (SELECT * FROM @schema@.first_of_key(_sinks[_sink_of[g.i]], g.lane, g.lane || g.order_key)) old ON true;
    EXIT WHEN _locked OR NOT _in_use;
    PERFORM @schema@.take_sink_lock(name) FROM unnest(_sinks) name;
    _locked := true;
  END LOOP;

  IF _displaced IS NOT NULL THEN
    UPDATE @schema@.states SET front = false WHERE seq = ANY (_displaced);
  END IF;
  FOREACH _i IN ARRAY coalesce(_firsts, '{}') LOOP
    _outcomes[_i] := -1;
  END LOOP;
END
$$;

-- put_rows adds rows of any sinks.
--   _writer, _n                           the idempotency key, or NULL with _arrivals
--   _arrivals                             the ids of the arrivals that these rows replace
--   _yield, _seen, _from                  whether to store nothing if an arrival waits; see arrivals_from
--   _sink_room, _crowded, _tenant_room    the bounds; a _sink_room of 0 is none
--   _sinks, _sink_of                      the sinks, and each row's place among them, from 1
--   _lane ... _force                      the rows, by column; one that no row has, such as _note, is NULL
-- Returns
--   _first_seq                            row i, from 0, has the seq _first_seq + i; NULL if an arrival is gone
--   _outcomes                             for each row, -1 (stored, first of its key), 0 (stored), 1 (duplicate), 2 (sink full),
--                                         3 (tenant full) or 4 (an arrival waits)
CREATE OR REPLACE PROCEDURE @schema@.put_rows(
  _writer text, _n bigint, _arrivals bigint[], _yield boolean, _seen text, _from bigint,
  _now bigint, _sink_room bigint, _crowded bigint, _tenant_room bigint,
  _sinks text[], _sink_of integer[], _lane bytea[], _order_key bytea[], _rank smallint[], _id_hash bigint[],
  _accepted bigint[], _due bigint[], _data bytea[], _note bytea[], _unique uuid[], _until bigint[], _force boolean[],
  OUT _first_seq bigint, OUT _outcomes smallint[])
LANGUAGE plpgsql AS $$
DECLARE
  _began     timestamptz := now();
  _size      integer := cardinality(_rank);
  _last_n    bigint;
  _totals    bigint[]; -- for each sink, the n, count and holds of its last put
  _most      bigint;   -- the messages of the fullest sink
  _new_sinks text[];
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  PERFORM @schema@.pin_plans(), @schema@.take_lock('puts');

  <<work>> BEGIN
    IF _writer IS NULL THEN
      -- After a failover, an id alone could be another arrival's.
      IF ARRAY(SELECT accepted FROM @schema@.arrivals WHERE id = ANY (_arrivals) ORDER BY id) <> _accepted THEN
        RETURN;
      END IF;
      DELETE FROM @schema@.arrivals WHERE id = ANY (_arrivals);
    ELSE
      -- An earlier try may have been cancelled while it waited for a synchronous
      -- standby. Locking the row is a write, so this commit waits in its place.
      SELECT n, first_seq, outcomes INTO _last_n, _first_seq, _outcomes
      FROM @schema@.writers WHERE writer = _writer ORDER BY n DESC LIMIT 1 FOR UPDATE;
      EXIT work WHEN _last_n = _n;
      IF _last_n > _n THEN
        RAISE 'write % of writer % came after its write %, and was dropped', _n, _writer, _last_n;
      END IF;
    END IF;

    -- Following the clock keeps a seq from being used again after a failover that lost writes.
    SELECT greatest((SELECT seq + 1 FROM @schema@.highest()), @schema@.micros(clock_timestamp())),
           array_agg(ARRAY[p.n, p.count, p.holds]), max(p.count + s.count), array_agg(name) FILTER (WHERE p.n = 0)
    INTO _first_seq, _totals, _most, _new_sinks
    FROM unnest(_sinks) name, @schema@.last_totals(name, true) p, @schema@.last_totals(name, false) s;
    IF _most + _size <= least(_sink_room, _crowded) THEN
      _sink_room := 0;
    END IF;
    IF _yield AND @schema@.has_arrivals(_seen, _from) THEN
      _outcomes := array_fill(4::smallint, ARRAY[_size]);
    ELSIF _sink_room > 0 OR _until IS NOT NULL THEN
      _outcomes := @schema@.judge_rows(_now, _sink_room, _crowded, _tenant_room, _sinks, _sink_of, _lane, _rank, _unique, _until, _force);
    ELSE
      _outcomes := array_fill(0::smallint, ARRAY[_size]);
    END IF;
    IF _order_key IS NOT NULL THEN
      _outcomes := @schema@.find_fronts(_sinks, _sink_of, _lane, _order_key, _rank, _outcomes);
    END IF;

    -- In the select list, unlike in FROM, unnest spills nothing to disk.
    INSERT INTO @schema@.messages
    SELECT _first_seq + i - 1, _id_hash[i], _accepted[i], _rank[i], _sinks[_sink_of[i]], lane, lane || order_key,
           CASE WHEN _rank[i] > -2 THEN data END
    FROM (SELECT generate_series(1, _size) i, unnest(_lane) lane, unnest(_order_key) order_key, unnest(_data) data) given
    WHERE _outcomes[i] <= 0;
    INSERT INTO @schema@.states
    SELECT _first_seq + i - 1, _due[i], order_key IS NULL OR _outcomes[i] = -1, CASE WHEN _rank[i] > -2 THEN lane END, note
    FROM (SELECT generate_series(1, _size) i, unnest(_lane) lane, unnest(_order_key) order_key, unnest(_note) note) given
    WHERE _outcomes[i] <= 0 AND (order_key IS NULL OR _outcomes[i] = -1 OR _due[i] > 0 OR note IS NOT NULL);

    WITH by_lane AS (
      SELECT _sink_of[i] AS s, lane, count(*) FILTER (WHERE _rank[i] > -2)::integer AS added,
             count(*) FILTER (WHERE _rank[i] = -2) AS holds, bool_or(_due[i] > 0 AND _rank[i] > -2) AS timed
      FROM (SELECT generate_series(1, _size) i, unnest(_lane) lane) given
      WHERE _outcomes[i] <= 0 GROUP BY 1, 2),
    counted AS (
      INSERT INTO @schema@.totals
      SELECT _totals[s][1] + 1, _totals[s][2] + sum(added), _totals[s][3] + sum(holds), _first_seq + _size - 1, 0, true, _sinks[s],
             array_agg(lane) FILTER (WHERE added > 0), array_agg(added) FILTER (WHERE added > 0)
      FROM by_lane GROUP BY s)
    INSERT INTO @schema@.puts
    SELECT _first_seq + _size - 1, clock_timestamp() + interval '1 minute', _writer,
           coalesce(array_agg(lane) FILTER (WHERE added > 0), '{}'), coalesce(array_agg(timed) FILTER (WHERE added > 0), '{}')
    FROM by_lane HAVING count(*) > 0;
    -- This may wait for a settle, so it comes after the sinks' locks.
    IF _new_sinks IS NOT NULL THEN
      INSERT INTO @schema@.folds (sink) SELECT unnest(_new_sinks) ON CONFLICT DO NOTHING;
    END IF;

    -- A new n makes a new index entry, so the next look-up meets no dead row.
    IF _last_n IS NOT NULL THEN
      UPDATE @schema@.writers
      SET n = _n, first_seq = _first_seq, outcomes = _outcomes, expires = clock_timestamp() + interval '11 minutes'
      WHERE (writer, n) = (_writer, _last_n);
    ELSIF _writer IS NOT NULL THEN
      INSERT INTO @schema@.writers VALUES (_n, _first_seq, clock_timestamp() + interval '11 minutes', _writer, _outcomes);
    END IF;
  END;
  COMMIT;
  PERFORM @schema@.check_commit(_began);
END
$$;
