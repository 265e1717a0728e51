-- What the outbox's routines share.
--
-- Each write is a procedure that takes its locks, does its work and commits
-- before it replies, so a client that freezes or vanishes holds no lock. It must
-- see what the lock's last holder committed, so it first leaves any stricter
-- isolation level. Each read is STABLE, so it sees one snapshot, and takes no lock.

-- Plans outlive the table sizes they were made for: a queue is empty one minute
-- and huge the next. This pins them to indexes until the transaction ends.
-- Subqueries with a LIMIT stand in for joins, for the same reason.
CREATE OR REPLACE FUNCTION @schema@.pin_plans() RETURNS text LANGUAGE sql AS $$
  SELECT set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true)
      || set_config('enable_sort', 'off', true) || set_config('enable_memoize', 'off', true)
      || set_config('jit', 'off', true) || set_config('plan_cache_mode', 'force_generic_plan', true)
$$;

-- Locks are taken in this order: puts, sinks, history. Only a put takes several
-- sinks, and puts take turns, so none deadlocks. Sinks share 256 locks, which
-- keeps a put of many within the server's table of locks.
CREATE OR REPLACE FUNCTION @schema@.take_lock(_name text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended('outbox ' || _name, @salt@))
$$;

CREATE OR REPLACE FUNCTION @schema@.micros(_t timestamptz) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT (extract(epoch FROM _t) * 1000000)::bigint
$$;

-- Locks a sink and returns its totals, made ready to be appended as the next row.
CREATE OR REPLACE FUNCTION @schema@.next_totals(_sink text, OUT _t @schema@.totals) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM @schema@.take_lock((hashtext(_sink) & 255)::text);
  SELECT n + 1, count, holds, head, last_seq, history_bytes, sink INTO _t
  FROM @schema@.totals WHERE sink = _sink ORDER BY n DESC LIMIT 1;
  IF NOT FOUND THEN
    INSERT INTO @schema@.folds (sink) VALUES (_sink) ON CONFLICT DO NOTHING;
    _t := ROW(1, 0, 0, 0, 0, 0, _sink, NULL, NULL);
  END IF;
END
$$;

-- Follows the commit of a call that began at the given time. Inside a procedure,
-- statement_timeout also ends the wait for a synchronous standby, with only a warning.
CREATE OR REPLACE FUNCTION @schema@.check_commit(_began timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('statement_timeout') <> '0' AND clock_timestamp() - _began >= current_setting('statement_timeout')::interval THEN
    RAISE query_canceled USING MESSAGE = 'statement_timeout passed during the commit, so a synchronous standby may not have it';
  END IF;
END
$$;

-- The rest are single queries, which the planner writes into their callers.

CREATE OR REPLACE FUNCTION @schema@.all_totals() RETURNS SETOF @schema@.totals LANGUAGE sql STABLE AS $$
  SELECT t.* FROM @schema@.folds f, LATERAL (SELECT * FROM @schema@.totals WHERE sink = f.sink ORDER BY n DESC LIMIT 1) t
$$;

-- The changes to the counts of a sink's lanes since its last fold.
CREATE OR REPLACE FUNCTION @schema@.unfolded(_sink text) RETURNS TABLE (n bigint, lane bytea, delta integer) LANGUAGE sql STABLE AS $$
  SELECT t.n, unnest(lanes), unnest(deltas) FROM @schema@.totals t
  WHERE sink = _sink AND t.n > (SELECT f.n FROM @schema@.folds f WHERE f.sink = _sink)
$$;

-- A seq below which a lane has no message.
CREATE OR REPLACE FUNCTION @schema@.lane_head(_sink text, _lane bytea) RETURNS TABLE (head bigint) LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT l.head FROM @schema@.lanes l WHERE lane = _lane),
                  (SELECT last_seq + 1 FROM @schema@.folds WHERE sink = _sink))
$$;

CREATE OR REPLACE FUNCTION @schema@.first_of_lane(_sink text, _lane bytea) RETURNS TABLE (seq bigint, accepted bigint) LANGUAGE sql STABLE AS $$
  SELECT m.seq, m.accepted FROM @schema@.messages m
  WHERE lane = _lane AND rank > -2 AND m.seq >= (SELECT head FROM @schema@.lane_head(_sink, _lane)) ORDER BY m.seq LIMIT 1
$$;

CREATE OR REPLACE FUNCTION @schema@.first_of_key(_sink text, _lane bytea, _key bytea) RETURNS TABLE (rank smallint, seq bigint) LANGUAGE sql STABLE AS $$
  (SELECT m.rank, m.seq FROM @schema@.messages m WHERE key = _key AND m.rank < 0 ORDER BY m.rank, m.seq LIMIT 1)
  UNION ALL
  (SELECT m.rank, m.seq FROM @schema@.messages m
   WHERE key = _key AND m.rank = 0 AND m.seq >= (SELECT head FROM @schema@.lane_head(_sink, _lane)) ORDER BY m.seq LIMIT 1)
  LIMIT 1
$$;

-- The highest seq, and the highest version of an entry, that have been given out.
CREATE OR REPLACE FUNCTION @schema@.highest() RETURNS TABLE (seq bigint, version bigint) LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT last_seq FROM @schema@.puts WHERE last_seq > m.last_seq ORDER BY last_seq DESC LIMIT 1), m.last_seq),
         coalesce((SELECT e.version FROM @schema@.shared_entries e WHERE e.version > m.version ORDER BY e.version DESC LIMIT 1), m.version)
  FROM @schema@.marks m
$$;
