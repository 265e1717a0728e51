-- The room that a batch of receipts takes, with its row's header and index entry.
CREATE OR REPLACE FUNCTION @schema@.batch_bytes(_keys bytea, _data bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT 100::bigint + octet_length(_keys) + octet_length(_data)
$$;

-- change_history rewrites batches and drops the oldest.
--   _id, _keys, _data    the batches to rewrite; one whose data is NULL is removed
--   _was                 the keys that each must still have
--   _since, _bytes       the bounds, unless _bytes is NULL
--   _added               the bytes that the caller has added and not yet put in totals
-- Returns the change in bytes.
CREATE OR REPLACE FUNCTION @schema@.change_history(
  _id bigint[], _was bytea[], _keys bytea[], _data bytea[], _since bigint, _bytes bigint, _added bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  _change bigint := 0;
  _total  bigint;
  _drop   bigint[];
  _b      record;
BEGIN
  PERFORM @schema@.take_lock('history');
  FOR _b IN
    SELECT given.*, old.bytes
    FROM (SELECT unnest(_id) id, unnest(_was) was, unnest(_keys) keys, unnest(_data) data) given,
         LATERAL (SELECT @schema@.batch_bytes(keys, data) AS bytes FROM @schema@.history WHERE id = given.id AND keys = given.was LIMIT 1) old
  LOOP
    IF _b.data IS NULL THEN
      DELETE FROM @schema@.history WHERE id = _b.id;
    ELSE
      UPDATE @schema@.history SET keys = coalesce(_b.keys, ''), data = _b.data WHERE id = _b.id;
      _change := _change + @schema@.batch_bytes(coalesce(_b.keys, ''), _b.data);
    END IF;
    _change := _change - _b.bytes;
  END LOOP;

  IF _bytes IS NOT NULL THEN
    SELECT coalesce(sum(history_bytes), 0) + _added INTO _total FROM @schema@.folds f, @schema@.last_totals(f.sink, false);
    FOR _b IN
      SELECT id, at, @schema@.batch_bytes(keys, data) AS bytes FROM @schema@.history
      WHERE id >= (SELECT history_from FROM @schema@.last_marks()) ORDER BY id LIMIT 5000
    LOOP
      EXIT WHEN _b.at >= _since AND _total + _change <= _bytes AND _bytes > 0;
      _drop := _drop || _b.id;
      _change := _change - _b.bytes;
    END LOOP;
    DELETE FROM @schema@.history WHERE id = ANY (_drop);
  END IF;
  RETURN _change;
END
$$;

-- read_history returns batches newest first, then a row of NULLs if there are more.
--   _sink, _contains    what they must match, unless NULL
--   _before             an id that is not in the range
--   _limit, _max_bytes  when to stop
CREATE OR REPLACE FUNCTION @schema@.read_history(_sink text, _contains bytea, _before bigint, _limit integer, _max_bytes bigint)
RETURNS SETOF @schema@.history LANGUAGE plpgsql STABLE AS $$
DECLARE
  _b @schema@.history;
BEGIN
  PERFORM @schema@.pin_plans();
  FOR _b IN
    SELECT * FROM @schema@.history
    WHERE id < _before AND id >= (SELECT history_from FROM @schema@.last_marks())
      AND (_sink IS NULL OR sink = _sink) AND (_contains IS NULL OR position(_contains IN keys) > 0)
    ORDER BY id DESC LIMIT _limit + 1
  LOOP
    IF _limit = 0 OR _max_bytes <= 0 THEN
      RETURN NEXT NULL;
      RETURN;
    END IF;
    RETURN NEXT _b;
    _limit := _limit - 1;
    _max_bytes := _max_bytes - @schema@.batch_bytes(_b.keys, _b.data);
  END LOOP;
END
$$;
