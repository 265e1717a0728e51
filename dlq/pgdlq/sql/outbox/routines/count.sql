-- count_lanes returns, in order, up to _limit of a sink's lanes that have messages.
--   _from, _to    the range of lanes; _to is not in it
CREATE OR REPLACE FUNCTION @schema@.count_lanes(_sink text, _from bytea, _to bytea, _limit integer)
RETURNS TABLE (_lane bytea, _count bigint, _oldest bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM @schema@.pin_plans();
  RETURN QUERY
  WITH changed AS (SELECT lane, sum(delta) AS count FROM @schema@.unfolded(_sink) WHERE lane >= _from GROUP BY lane)
  SELECT lane, count, coalesce((SELECT accepted FROM @schema@.first_of_lane(_sink, page.lane)), 0)
  FROM (SELECT lane, sum(count)::bigint AS count
        FROM (SELECT lane, count FROM changed
              UNION ALL -- each lane that has shrunk since the fold may be empty now
              (SELECT lane, count FROM @schema@.lanes WHERE lane >= _from AND lane < _to
               ORDER BY lane LIMIT _limit + (SELECT count(*) FROM changed WHERE count < 0))) parts
        GROUP BY lane HAVING sum(count) > 0 ORDER BY lane LIMIT _limit) page;
END
$$;

-- count_sinks returns the totals of each sink ever written, and when the history starts.
CREATE OR REPLACE FUNCTION @schema@.count_sinks()
RETURNS TABLE (_sink text, _count bigint, _holds bigint, _oldest bigint, _history_bytes bigint, _history_since bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM @schema@.pin_plans();
  RETURN QUERY
  SELECT sink COLLATE "default", p.count + s.count, p.holds + s.holds,
         coalesce((SELECT accepted FROM @schema@.first_of_sink(f.sink, f.head) WHERE p.count + s.count > 0), 0),
         s.history_bytes,
         coalesce((SELECT at FROM @schema@.history WHERE id >= (SELECT history_from FROM @schema@.last_marks()) ORDER BY id LIMIT 1), 0)
  FROM @schema@.folds f, @schema@.last_totals(f.sink, true) p, @schema@.last_totals(f.sink, false) s;
END
$$;
