-- add_unique_ids remembers each _id until its _until, as put_rows would at _now.
-- One that is known keeps the later time.
CREATE OR REPLACE PROCEDURE @schema@.add_unique_ids(_now bigint, _id uuid[], _until bigint[], OUT _given integer)
LANGUAGE plpgsql AS $$
DECLARE
  _began timestamptz := now();
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  PERFORM @schema@.take_lock('puts');
  INSERT INTO @schema@.unique_ids AS known
  SELECT id, until, now() + greatest(until - _now, 0) * interval '1 microsecond' + interval '1 minute'
  FROM unnest(_id, _until) AS given (id, until)
  ON CONFLICT (id) DO UPDATE SET until = greatest(known.until, excluded.until), expires = greatest(known.expires, excluded.expires);
  _given := cardinality(_id);
  COMMIT;
  PERFORM @schema@.check_commit(_began);
END
$$;

-- read_unique_ids returns up to _limit ids in order, starting at _from.
CREATE OR REPLACE FUNCTION @schema@.read_unique_ids(_from uuid, _limit integer)
RETURNS TABLE (_id uuid, _until bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM @schema@.pin_plans();
  RETURN QUERY SELECT id, until FROM @schema@.unique_ids WHERE id >= _from ORDER BY id LIMIT _limit;
END
$$;
