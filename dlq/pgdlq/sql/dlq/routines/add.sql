-- add_records appends a batch to one sink's log.
--   _writer, _seq          the idempotency key
--   _holder                if set, take only records whose lineage it holds, whatever the bounds
--   _capacity, _max_len    the bounds; 0 is none
--   _lineage_sink          the sink number in the records' lineage ids, or 0 if they have none
--   _at ... _data          the records, by column; a lineage of 0 is none
-- Returns
--   _sink, _first_key      record i, from 0, has the key _first_key + i
--   _taken                 how many records fitted
--   _skipped               the places, from 1, of those whose lineage _holder does not hold
CREATE OR REPLACE PROCEDURE @schema@.add_records(
  _name text, _writer text, _seq bigint, _holder text, _capacity bigint, _max_len bigint, _lineage_sink integer,
  _at timestamptz[], _attempts integer[], _reason text[], _error text[], _lineage bigint[], _data bytea[],
  OUT _sink integer, OUT _first_key bigint, OUT _taken integer, OUT _skipped integer[])
LANGUAGE plpgsql AS $$
DECLARE
  _began    timestamptz := now();
  _s        @schema@.sinks;
  _last_seq bigint;
  _added    integer;
  _now      timestamptz;
  _ms       bigint;
  _slot     integer;
  _hourly   integer[];
  _before   bigint;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);
  _now := clock_timestamp();
  _sink := _s.number;

  <<work>> BEGIN
    IF _s.writer = _writer THEN
      _last_seq := _s.seq; _first_key := _s.first_key; _taken := _s.taken; _skipped := _s.skipped;
    ELSE
      SELECT seq, first_key, taken, skipped INTO _last_seq, _first_key, _taken, _skipped
      FROM @schema@.receipts WHERE sink = _sink AND writer = _writer;
    END IF;
    IF _last_seq = _seq THEN
      -- The first try may have been cancelled while it waited for a synchronous
      -- standby. Writing something makes this commit wait in its place.
      BEGIN
        UPDATE @schema@.sinks SET seq = seq WHERE name = _name;
      EXCEPTION WHEN disk_full THEN -- which would tell the caller that nothing was stored
        RAISE 'the disk is full, so an earlier write cannot be confirmed';
      END;
      EXIT work;
    ELSIF _last_seq > _seq THEN
      RAISE 'write % of writer % came after its write %, and was dropped', _seq, _writer, _last_seq;
    END IF;

    _taken := cardinality(_at);
    _added := _taken;
    _skipped := NULL;
    IF _holder <> '' THEN
      _skipped := ARRAY(SELECT i FROM unnest(_lineage) WITH ORDINALITY AS given (k, i)
                        WHERE (SELECT holder FROM @schema@.lineages WHERE sink = _sink AND root = k AND _lineage_sink = _sink)
                              IS DISTINCT FROM _holder);
      _added := _taken - cardinality(_skipped);
    ELSIF _lineage_sink <> 0 AND _lineage_sink IS DISTINCT FROM _sink THEN
      RAISE invalid_parameter_value USING MESSAGE = 'a lineage is not an id of sink ' || _name;
    ELSIF _capacity > 0 THEN
      _taken := greatest(0, least(_taken, _capacity - coalesce(_s.count, 0)));
      _added := _taken;
    END IF;
    EXIT work WHEN _added = 0;

    IF _sink IS NULL THEN
      INSERT INTO @schema@.sinks (name) VALUES (_name) RETURNING * INTO _s;
      _sink := _s.number;
    END IF;
    _ms := floor(date_part('epoch', _now) * 1000);
    _first_key := greatest(_s.last_key + 1, _ms * 1000);
    _s.last_key := _first_key + _taken - 1;
    _s.count := _s.count + _added;

    -- In the select list, unlike in FROM, unnest spills nothing to disk.
    INSERT INTO @schema@.records
    SELECT _sink, attempts, _first_key + i - 1, at, nullif(lineage, 0), reason, error, data
    FROM (SELECT generate_series(1, _taken) i, unnest(_attempts) attempts, unnest(_at) at, unnest(_lineage) lineage,
                 unnest(_reason) reason, unnest(_error) error, unnest(_data) data) given
    WHERE i <= _taken AND array_position(_skipped, i) IS NULL;

    _hourly := _s.hourly;
    _slot := _ms / 3600000 - 24 - _s.first_hour;
    IF _slot > 0 THEN
      _hourly := (_hourly[_slot + 1:] || array_fill(0, ARRAY[49]))[:49];
      _s.first_hour := _s.first_hour + _slot;
    END IF;
    FOR i IN 1 .. _taken LOOP
      _slot := floor(date_part('epoch', _at[i]) / 3600) - _s.first_hour + 1;
      IF _slot BETWEEN 1 AND 49 AND array_position(_skipped, i) IS NULL THEN
        _hourly[_slot] := _hourly[_slot] + 1;
      END IF;
    END LOOP;

    -- The limit keeps the call short after max_len was lowered a long way.
    IF _max_len > 0 AND _s.count > _max_len AND _holder = '' THEN
      _before := _s.count;
      _s := @schema@.drop_records(_s, ARRAY(SELECT key FROM @schema@.records WHERE sink = _sink AND key >= _s.head
                                            ORDER BY key LIMIT least(_s.count - _max_len, 50000)));
      _s.trimmed := _s.trimmed + _before - _s.count;
    END IF;

    IF _s.writer <> _writer THEN
      INSERT INTO @schema@.receipts VALUES (_sink, _s.writer, _s.seq, _s.first_key, _s.taken, _s.skipped, _now)
      ON CONFLICT (sink, writer) DO UPDATE
      SET seq = excluded.seq, first_key = excluded.first_key, taken = excluded.taken, skipped = excluded.skipped, at = excluded.at;
    END IF;
    IF _now NOT BETWEEN _s.pruned_at AND _s.pruned_at + interval '1 minute' THEN
      DELETE FROM @schema@.receipts WHERE sink = _sink AND at < _now - interval '10 minutes';
      _s.pruned_at := _now;
    END IF;

    UPDATE @schema@.sinks
    SET count = _s.count, trimmed = _s.trimmed, last_key = _s.last_key, head = _s.head,
        first_hour = _s.first_hour, hourly = _hourly, pruned_at = _s.pruned_at,
        writer = _writer, seq = _seq, first_key = _first_key, taken = _taken, skipped = _skipped
    WHERE name = _name;
  END;
  COMMIT;
  IF current_setting('statement_timeout') <> '0' THEN
    PERFORM @schema@.confirm_commit(_began);
  END IF;
END
$$;
