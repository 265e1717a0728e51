-- remove_records deletes records of one sink.
--   _sinks, _keys          the ids of single records
--   _root_sinks, _roots    the ids of whole lineages
CREATE OR REPLACE PROCEDURE @schema@.remove_records(_name text, _sinks integer[], _keys bigint[], _root_sinks integer[], _roots bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  _began timestamptz := now();
  _s     @schema@.sinks;
  _gone  bigint;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);

  _roots := @schema@.keys_of(_s.number, _root_sinks, _roots);
  DELETE FROM @schema@.records WHERE ctid = ANY (ARRAY(
    SELECT m.ctid FROM unnest(_roots) k,
    LATERAL (SELECT ctid FROM @schema@.records WHERE sink = _s.number AND key = k AND lineage IS NULL
             UNION ALL
             SELECT ctid FROM @schema@.records WHERE lineage = k AND sink + 0 = _s.number
             OFFSET 0) m));
  GET DIAGNOSTICS _gone = ROW_COUNT;
  _s.count := _s.count - _gone;
  DELETE FROM @schema@.lineages
  WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM @schema@.lineages WHERE sink = _s.number AND root = k) FROM unnest(_roots) k));

  _s := @schema@.drop_records(_s, @schema@.keys_of(_s.number, _sinks, _keys));
  UPDATE @schema@.sinks SET count = _s.count, head = _s.head WHERE name = _name;
  COMMIT;
  IF current_setting('statement_timeout') <> '0' THEN
    PERFORM @schema@.confirm_commit(_began);
  END IF;
END
$$;

-- trim_records deletes records of one sink, and counts them as trimmed.
--   _sinks, _keys    their ids
CREATE OR REPLACE PROCEDURE @schema@.trim_records(_name text, _sinks integer[], _keys bigint[]) LANGUAGE plpgsql AS $$
DECLARE
  _s @schema@.sinks;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);
  _s := @schema@.drop_records(_s, @schema@.keys_of(_s.number, _sinks, _keys));
  UPDATE @schema@.sinks SET trimmed = trimmed + count - _s.count, count = _s.count, head = _s.head WHERE name = _name;
  COMMIT;
END
$$;
