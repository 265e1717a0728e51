-- make_hold turns a message with a key into a hold. It returns the lane if it did.
CREATE OR REPLACE FUNCTION @schema@.make_hold(_sink text, _seq bigint, OUT _lane bytea) LANGUAGE plpgsql AS $$
DECLARE
  _key   bytea;
  _first record;
  _front boolean;
BEGIN
  SELECT lane, key INTO _lane, _key
  FROM (SELECT lane, key, rank FROM @schema@.messages WHERE sink = _sink AND seq = _seq LIMIT 1) m
  WHERE key IS NOT NULL AND rank > -2;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  SELECT * INTO _first FROM @schema@.first_of_key(_sink, _lane, _key);
  _front := _first.rank > -2 OR _first.seq > _seq;
  UPDATE @schema@.messages SET rank = -2, data = NULL WHERE sink = _sink AND seq = _seq;
  UPDATE @schema@.states SET front = false WHERE seq = _first.seq AND _front AND _first.seq <> _seq;
  INSERT INTO @schema@.states VALUES (_seq, 0, _front, NULL, NULL)
  ON CONFLICT (seq) DO UPDATE SET front = _front, lane = NULL;
END
$$;

-- step_of returns the bytes of a note's step, which sort as the numbers do.
CREATE OR REPLACE FUNCTION @schema@.step_of(_note bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN length(_note) >= 8 THEN substr(_note, length(_note) - 7, 4) ELSE int4send(0) END
$$;

-- settle_rows changes or removes rows of one sink, and changes the history.
--   _remove                           the seq of the rows to remove
--   _seq, _action, _due, _note        the other changes; an action is 1 (postpone), 2 (annotate) or 3 (make a hold)
--   _at, _keys, _data                 a batch of receipts, unless _data is NULL
--   _rewrite_id ... _keep_bytes       see change_history
-- Returns
--   _found                            the seq of the rows that existed
--   _advanced                         the seq of the removed rows whose keys have a new message in front,
--                                     and of the other rows whose notes are past their changes
CREATE OR REPLACE PROCEDURE @schema@.settle_rows(
  _sink text, _now bigint, _remove bigint[], _seq bigint[], _action smallint[], _due bigint[], _note bytea[],
  _at bigint, _keys bytea, _data bytea,
  _rewrite_id bigint[], _rewrite_was bytea[], _rewrite_keys bytea[], _rewrite_data bytea[], _keep_since bigint, _keep_bytes bigint,
  OUT _found bigint[], OUT _advanced bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  _began   timestamptz := now();
  _t       @schema@.totals;
  _before  bigint;
  _removed bigint[];
  _left    bytea[]; -- the lane of each message that is one no more
  _lane    bytea;
  _holds   bigint;
  _keyed   @schema@.messages[];
  _fronts  bigint[];
  _c       record;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  PERFORM @schema@.pin_plans(), @schema@.take_sink_lock(_sink);
  SELECT n + 1, count, holds, 0, history_bytes, false, _sink INTO _t FROM @schema@.last_totals(_sink, false);
  IF _t.n = 1 THEN
    INSERT INTO @schema@.folds (sink) VALUES (_sink) ON CONFLICT DO NOTHING;
  END IF;
  _before := _t.history_bytes;

  FOR _i IN 1 .. cardinality(_seq) LOOP
    SELECT _seq[_i] AS seq, _action[_i] AS action, _due[_i] AS due, _note[_i] AS note, lane, rank INTO _c
    FROM @schema@.messages WHERE sink = _sink AND seq = _seq[_i];
    CONTINUE WHEN NOT FOUND;
    _found := _found || _c.seq;
    IF _c.action = 3 THEN
      _lane := @schema@.make_hold(_sink, _c.seq);
      IF _lane IS NOT NULL THEN
        _left := _left || _lane;
        _t.holds := _t.holds + 1;
      END IF;
    END IF;
    CONTINUE WHEN CASE _c.action WHEN 1 THEN _c.rank = -2 ELSE _c.note IS NULL END;
    INSERT INTO @schema@.states AS s
    VALUES (_c.seq, CASE _c.action WHEN 1 THEN _c.due ELSE 0 END, false, CASE WHEN _c.rank > -2 THEN _c.lane END, _c.note)
    ON CONFLICT (seq) DO UPDATE
    SET due = CASE _c.action WHEN 1 THEN _c.due ELSE s.due END, note = coalesce(_c.note, s.note)
    WHERE _c.note IS NULL OR _c.action = 3 OR @schema@.step_of(_c.note) >= @schema@.step_of(s.note);
    IF NOT FOUND THEN
      _advanced := _advanced || _c.seq;
    END IF;
  END LOOP;

  IF _remove <> '{}' THEN
    WITH gone AS (
      DELETE FROM @schema@.messages
      WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM @schema@.messages WHERE sink = _sink AND seq = s) FROM unnest(_remove) s))
      RETURNING seq, rank, lane, key)
    SELECT array_agg(seq), _left || array_agg(lane) FILTER (WHERE rank > -2), count(*) FILTER (WHERE rank = -2),
           array_agg((seq, NULL, NULL, rank, NULL, lane, key, NULL)::@schema@.messages) FILTER (WHERE key IS NOT NULL)
    INTO _removed, _left, _holds, _keyed FROM gone;
    _found := _found || _removed;
    _t.holds := _t.holds - _holds;

    WITH gone AS (DELETE FROM @schema@.states WHERE seq = ANY (_removed) RETURNING seq, front)
    SELECT array_agg(seq) INTO _fronts FROM gone WHERE front;
  END IF;

  IF _keyed IS NOT NULL THEN
    -- The search starts at the removed row, and so past all that went before it.
    WITH next AS (
      SELECT old.seq AS removed, old.lane, m.*
      FROM unnest(_keyed) old,
           LATERAL (SELECT seq, rank FROM @schema@.messages
                    WHERE key = old.key AND (rank, seq) > (old.rank, old.seq) ORDER BY rank, seq LIMIT 1) m
      WHERE (old.seq IN (SELECT unnest(_fronts))) IS TRUE),
    moved AS (
      INSERT INTO @schema@.states AS s
      SELECT seq, CASE WHEN rank > -2 THEN _now ELSE 0 END, true, CASE WHEN rank > -2 THEN lane END FROM next
      ON CONFLICT (seq) DO UPDATE SET front = true, due = greatest(s.due, excluded.due))
    SELECT _advanced || array_agg(removed) INTO _advanced FROM next WHERE rank > -2;
  END IF;

  IF _left IS NOT NULL THEN
    _t.count := _t.count - cardinality(_left);
    SELECT array_agg(lane), array_agg(-n) INTO _t.lanes, _t.deltas
    FROM (SELECT lane, count(*) AS n FROM unnest(_left) lane GROUP BY lane) by_lane;
  END IF;

  IF _data IS NOT NULL AND (_remove = '{}' OR _removed IS NOT NULL) THEN
    BEGIN
      INSERT INTO @schema@.history (at, sink, keys, data) VALUES (_at, _sink, _keys, _data);
      _t.history_bytes := _t.history_bytes + @schema@.batch_bytes(_keys, _data);
    EXCEPTION WHEN disk_full THEN -- receipts give way
    END;
  END IF;
  IF _rewrite_id <> '{}' OR _keep_bytes IS NOT NULL THEN
    _t.history_bytes := _t.history_bytes + @schema@.change_history(
      _rewrite_id, _rewrite_was, _rewrite_keys, _rewrite_data, _keep_since, _keep_bytes, _t.history_bytes - _before);
  END IF;

  -- A repeated call finds nothing to do, but its first try may not have reached a
  -- synchronous standby. This write makes the commit wait in its place.
  IF _remove <> '{}' OR _seq <> '{}' OR _rewrite_id <> '{}' OR _t.history_bytes <> _before THEN
    INSERT INTO @schema@.totals VALUES (_t.*);
  END IF;
  COMMIT;
  PERFORM @schema@.check_commit(_began);
END
$$;
