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
-- sinks, and puts take turns, so none deadlocks.
CREATE OR REPLACE FUNCTION @schema@.take_lock(_name text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended('outbox ' || _name, @salt@))
$$;

CREATE OR REPLACE FUNCTION @schema@.micros(_t timestamptz) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT (extract(epoch FROM _t) * 1000000)::bigint
$$;

-- A settle holds its sink's lock. A put takes it only if a settle could change what
-- it does. Sinks share 256 locks, which keeps a put of many within the server's table of locks.
CREATE OR REPLACE FUNCTION @schema@.take_sink_lock(_sink text) RETURNS void LANGUAGE sql AS $$
  SELECT @schema@.take_lock((hashtext(_sink) & 255)::text)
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

CREATE OR REPLACE FUNCTION @schema@.last_marks() RETURNS SETOF @schema@.marks LANGUAGE sql STABLE AS $$
  SELECT * FROM @schema@.marks ORDER BY n DESC LIMIT 1
$$;

-- The last row of one of a sink's series of totals, or zeros.
CREATE OR REPLACE FUNCTION @schema@.last_totals(_sink text, _by_put boolean)
RETURNS TABLE (n bigint, count bigint, holds bigint, last_seq bigint, history_bytes bigint) LANGUAGE sql STABLE AS $$
  (SELECT t.n, t.count, t.holds, t.last_seq, t.history_bytes FROM @schema@.totals t WHERE sink = _sink AND by_put = _by_put ORDER BY t.n DESC LIMIT 1)
  UNION ALL SELECT 0, 0, 0, 0, 0 LIMIT 1
$$;

-- The changes to the counts of a sink's lanes since its last fold.
CREATE OR REPLACE FUNCTION @schema@.unfolded(_sink text)
RETURNS TABLE (by_put boolean, n bigint, lane bytea, delta integer) LANGUAGE sql STABLE AS $$
  SELECT t.by_put, t.n, unnest(lanes), unnest(deltas)
  FROM @schema@.folds f, LATERAL (VALUES (true, put_n), (false, settle_n)) folded (by_put, n),
       LATERAL (SELECT * FROM @schema@.totals WHERE sink = _sink AND by_put = folded.by_put AND n > folded.n OFFSET 0) t
  WHERE f.sink = _sink
$$;

CREATE OR REPLACE FUNCTION @schema@.first_of_sink(_sink text, _head bigint) RETURNS TABLE (seq bigint, accepted bigint) LANGUAGE sql STABLE AS $$
  SELECT m.seq, m.accepted FROM @schema@.messages m WHERE sink = _sink AND m.seq >= _head AND rank > -2 ORDER BY m.seq LIMIT 1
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

-- The highest seq, and the highest version of an entry, that have been given out,
-- and the highest seq whose notice is forgotten.
CREATE OR REPLACE FUNCTION @schema@.highest() RETURNS TABLE (seq bigint, version bigint, forgotten bigint) LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT last_seq FROM @schema@.puts WHERE last_seq > m.last_seq ORDER BY last_seq DESC LIMIT 1), m.last_seq),
         coalesce((SELECT e.version FROM @schema@.shared_entries e WHERE e.version > m.version ORDER BY e.version DESC LIMIT 1), m.version),
         m.last_seq
  FROM @schema@.last_marks() m
$$;
