-- remove_records deletes records of one sink.
--   _sinks, _keys          the ids of single records
--   _root_sinks, _roots    the ids of whole lineages
CREATE OR REPLACE PROCEDURE @schema@.remove_records(_name text, _sinks integer[], _keys bigint[], _root_sinks integer[], _roots bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  _began timestamptz := now();
  _s     @schema@.sinks;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  _s := @schema@.lock_sink(_name);

  _s := @schema@.drop_records(_s, @schema@.keys_of(_s.number, _sinks, _keys) || ARRAY(
    SELECT m.key FROM unnest(@schema@.keys_of(_s.number, _root_sinks, _roots)) k,
    LATERAL (SELECT key FROM @schema@.records WHERE sink = _s.number AND key = k AND lineage IS NULL
             UNION ALL
             SELECT key FROM @schema@.records WHERE lineage = k AND sink + 0 = _s.number
             OFFSET 0) m));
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
