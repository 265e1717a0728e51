-- fold_counts adds a sink's changes, up to the given rows of its totals, into lanes,
-- and deletes them. The two rows are of one snapshot, so no removal is counted before its put.
CREATE OR REPLACE FUNCTION @schema@.fold_counts(_sink text, _put_n bigint, _settle_n bigint, _last_seq bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  _r record;
BEGIN
  -- A lane whose messages came and went between two folds is never written.
  WITH changed AS MATERIALIZED (
    SELECT c.lane, old.ctid AS place, coalesce(old.count, 0) + c.delta AS count
    FROM (SELECT lane, sum(delta) AS delta FROM @schema@.unfolded(_sink)
          WHERE n <= CASE WHEN by_put THEN _put_n ELSE _settle_n END GROUP BY lane) c
    LEFT JOIN LATERAL (SELECT ctid, count FROM @schema@.lanes WHERE lane = c.lane LIMIT 1) old ON true),
  emptied AS (DELETE FROM @schema@.lanes WHERE ctid = ANY (ARRAY(SELECT place FROM changed WHERE count = 0)))
  INSERT INTO @schema@.lanes
  SELECT count, coalesce((SELECT seq FROM @schema@.first_of_lane(_sink, c.lane)), _last_seq + 1), lane FROM changed c WHERE count > 0
  ON CONFLICT (lane) DO UPDATE SET count = excluded.count, head = excluded.head;

  FOR _r IN
    SELECT series.* FROM @schema@.folds, LATERAL (VALUES (true, put_n, _put_n), (false, settle_n, _settle_n)) series (by_put, folded, last)
    WHERE sink = _sink AND last > folded
  LOOP
    DELETE FROM @schema@.totals WHERE sink = _sink AND by_put = _r.by_put AND n >= _r.folded AND n < _r.last;
    UPDATE @schema@.totals SET lanes = NULL, deltas = NULL WHERE sink = _sink AND by_put = _r.by_put AND n = _r.last;
  END LOOP;
  UPDATE @schema@.folds f
  SET put_n = _put_n, settle_n = _settle_n, last_seq = _last_seq,
      head = coalesce((SELECT seq FROM @schema@.first_of_sink(_sink, f.head)), _last_seq + 1)
  WHERE sink = _sink;
END
$$;

-- tidy folds counts and deletes what has expired. One call runs at a time, and it
-- waits for no other. With nothing to do, it only moves a mark once a minute.
CREATE OR REPLACE PROCEDURE @schema@.tidy() LANGUAGE plpgsql AS $$
DECLARE
  _batch constant integer := 200000;
  _old   @schema@.marks;
  _new   @schema@.marks;
  _r     record;
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  IF current_setting('transaction_read_only') = 'on' OR NOT pg_try_advisory_xact_lock(hashtextextended('outbox tidy', @salt@)) THEN
    RETURN;
  END IF;
  PERFORM @schema@.pin_plans();
  SET LOCAL synchronous_commit = off; -- what a crash undoes is done again

  FOR _r IN
    SELECT f.sink, p.n AS put_n, s.n AS settle_n, p.last_seq
    FROM @schema@.folds f, @schema@.last_totals(f.sink, true) p, @schema@.last_totals(f.sink, false) s
    WHERE p.n > f.put_n OR s.n > f.settle_n
  LOOP
    PERFORM @schema@.fold_counts(_r.sink, _r.put_n, _r.settle_n, _r.last_seq);
  END LOOP;

  SELECT * INTO _old FROM @schema@.last_marks();
  _new := _old;
  -- A write that was very slow to commit, or a clock that stepped back, can leave a row below a mark.
  IF now() NOT BETWEEN _old.restarted AND _old.restarted + interval '10 minutes' THEN
    _new.restarted := now();
    _new.expires_from := 'epoch';
    _new.history_from := 0;
  END IF;

  WITH ids AS (
    DELETE FROM @schema@.unique_ids WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM @schema@.unique_ids WHERE expires BETWEEN _new.expires_from AND now()
      ORDER BY expires LIMIT _batch FOR UPDATE SKIP LOCKED))
    RETURNING expires),
  writers AS (
    DELETE FROM @schema@.writers WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM @schema@.writers WHERE expires BETWEEN _new.expires_from AND now() ORDER BY expires FOR UPDATE SKIP LOCKED))),
  entries AS (
    DELETE FROM @schema@.shared_entries WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM @schema@.shared_entries WHERE expires BETWEEN _new.expires_from AND now() ORDER BY expires FOR UPDATE SKIP LOCKED))
    RETURNING version)
  SELECT greatest(_new.version, (SELECT max(version) FROM entries)),
         least(now() - interval '10 seconds', (SELECT max(expires) FROM ids HAVING count(*) = _batch))
  INTO _new.version, _new.expires_from;

  FOR _r IN SELECT last_seq, expires FROM @schema@.puts WHERE last_seq > _old.last_seq ORDER BY last_seq LIMIT _batch LOOP
    EXIT WHEN _r.expires > now();
    _new.last_seq := _r.last_seq;
  END LOOP;
  DELETE FROM @schema@.puts WHERE last_seq > _old.last_seq AND last_seq <= _new.last_seq;

  -- Batches commit a little out of order, so the mark stays well below the oldest.
  _new.history_from := coalesce((SELECT id - 1000 FROM @schema@.history WHERE id >= _new.history_from ORDER BY id LIMIT 1), _old.history_from);

  IF (_new.last_seq, _new.version, _new.history_from, _new.restarted) <> (_old.last_seq, _old.version, _old.history_from, _old.restarted)
     OR _new.expires_from > _old.expires_from + interval '1 minute' THEN
    UPDATE @schema@.marks
    SET n = n + 1, last_seq = _new.last_seq, version = _new.version, history_from = _new.history_from,
        expires_from = _new.expires_from, restarted = _new.restarted
    WHERE n = _old.n;
  END IF;
  COMMIT;
END
$$;
