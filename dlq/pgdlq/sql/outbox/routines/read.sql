-- read_ranges returns rows from the queues of one sink's lanes.
--   _lane ... _range_bytes    the ranges, by column; _skip_end is where each one's share of _skip ends
-- Returns each row with its range's place, from 1. If a range has more, its last
-- row has only that place and the next due time.
CREATE OR REPLACE FUNCTION @schema@.read_ranges(
  _sink text, _now bigint, _max_bytes bigint, _lane bytea[], _timed boolean[], _newest boolean[],
  _after_due bigint[], _after_seq bigint[], _skip bigint[], _skip_end integer[], _limit integer[], _range_bytes bigint[])
RETURNS TABLE (_seq bigint, _due bigint, _rank smallint, _id_hash bigint, _accepted bigint, _key bytea, _data bytea, _note bytea, _place integer)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  _left  integer;
  _bytes bigint;
  _open  integer := 0; -- the range being served, or its negative once it has ended
BEGIN
  PERFORM @schema@.pin_plans();
  FOR _seq, _due, _rank, _id_hash, _accepted, _key, _data, _note, _place IN
    SELECT s.seq, s.due, m.rank, m.id_hash, m.accepted, m.key, m.data, s.note, r.i
    FROM (SELECT i, lane, _timed[i] AS timed, _newest[i] AS newest, _limit[i] + 1 AS n,
                 _skip[coalesce(_skip_end[i - 1], 0) + 1:_skip_end[i]] AS skip,
                 greatest(_after_due[i], _timed[i]::integer) AS due,
                 CASE WHEN _timed[i] AND _after_due[i] = 0 THEN 0 ELSE _after_seq[i] END AS seq
          FROM (SELECT generate_series(1, cardinality(_lane)) i, unnest(_lane) lane) given OFFSET 0) r,
    LATERAL ((SELECT seq, due, note FROM @schema@.states
              WHERE NOT r.newest AND front AND lane = r.lane AND (due, seq) > (r.due, r.seq)
                AND due <= CASE WHEN r.timed THEN _now ELSE 0 END AND seq <> ALL (r.skip) ORDER BY due, seq)
             UNION ALL
             (SELECT seq, due, note FROM @schema@.states
              WHERE r.timed AND front AND lane = r.lane AND seq <> ALL (r.skip)
                AND (due, seq) > (greatest(r.due, _now + 1), CASE WHEN r.due > _now THEN r.seq ELSE 0 END) ORDER BY due, seq LIMIT 1)
             UNION ALL
             (SELECT seq, due, note FROM @schema@.states
              WHERE r.newest AND front AND lane = r.lane AND due <= 0 AND (due, seq) > (r.due, r.seq)
                AND seq <> ALL (r.skip) ORDER BY due DESC, seq DESC)
             LIMIT r.n) s
    LEFT JOIN LATERAL (SELECT * FROM @schema@.messages WHERE sink = _sink AND seq = s.seq LIMIT 1) m ON true
  LOOP
    IF _place <> _open THEN
      CONTINUE WHEN _place = -_open;
      _open := _place;
      _left := _limit[_place];
      _bytes := _range_bytes[_place];
    END IF;
    IF _left = 0 OR _bytes <= 0 OR _max_bytes <= 0 OR _due > _now THEN
      _seq := NULL; _data := NULL; _note := NULL;
      _open := -_place;
    END IF;
    RETURN NEXT;
    _left := _left - 1;
    _bytes := _bytes - coalesce(octet_length(_data), 0);
    _max_bytes := _max_bytes - coalesce(octet_length(_data), 0);
  END LOOP;
END
$$;

-- scan_rows returns rows in the order of their seq, then a row with no seq if there are more.
--   _sink                                the sink, or NULL for all
--   _seqs, _id_hashes, _lanes, _holds    what to find; at most one is set
--   _after, _before                      the bounds on seq, which are not in the range
--   _limit, _max_bytes                   when to stop; with no bytes, no data is read
CREATE OR REPLACE FUNCTION @schema@.scan_rows(
  _sink text, _seqs bigint[], _id_hashes bigint[], _lanes bytea[], _holds boolean,
  _after bigint, _before bigint, _reverse boolean, _limit integer, _max_bytes bigint)
RETURNS TABLE (_seq bigint, _due bigint, _rank smallint, _id_hash bigint, _accepted bigint, _key bytea, _data bytea, _note bytea,
               _lane bytea, _behind boolean, _held boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  _with_data boolean := _max_bytes > 0;
  _n         integer := _limit + 1;
  _rows      tid[];
BEGIN
  PERFORM @schema@.pin_plans();
  -- An index gives one order for each query, so each way to search is written both ways.
  IF _seqs IS NOT NULL THEN
    _rows := ARRAY(
      SELECT m.ctid FROM (SELECT DISTINCT unnest(_seqs)) given (v), (SELECT sink FROM @schema@.folds WHERE sink = coalesce(_sink, sink) OFFSET 0) f,
      LATERAL (SELECT ctid FROM @schema@.messages WHERE sink = f.sink AND seq = v AND v > _after AND v < _before LIMIT 1) m);
  ELSIF _id_hashes IS NOT NULL THEN
    _rows := ARRAY(
      SELECT m.ctid FROM (SELECT DISTINCT unnest(_id_hashes)) given (v), LATERAL (
        (SELECT ctid FROM @schema@.messages WHERE NOT _reverse AND id_hash = v AND rank > -2 AND sink = coalesce(_sink, sink)
           AND seq > _after AND seq < _before ORDER BY seq LIMIT _n)
        UNION ALL
        (SELECT ctid FROM @schema@.messages WHERE _reverse AND id_hash = v AND rank > -2 AND sink = coalesce(_sink, sink)
           AND seq > _after AND seq < _before ORDER BY seq DESC LIMIT _n)) m);
  ELSIF _lanes IS NOT NULL THEN
    _rows := ARRAY(
      SELECT m.ctid FROM (SELECT v, greatest(_after, head - 1) AS after FROM unnest(_lanes) v, @schema@.lane_head(_sink, v) OFFSET 0) given, LATERAL (
        (SELECT ctid FROM @schema@.messages WHERE NOT _reverse AND lane = v AND rank > -2 AND seq > after AND seq < _before ORDER BY seq LIMIT _n)
        UNION ALL
        (SELECT ctid FROM @schema@.messages WHERE _reverse AND lane = v AND rank > -2 AND seq > after AND seq < _before ORDER BY seq DESC LIMIT _n)) m);
  ELSIF _holds THEN
    _rows := ARRAY(
      (SELECT ctid FROM @schema@.messages WHERE NOT _reverse AND sink || '' = _sink AND rank = -2 AND seq > _after AND seq < _before ORDER BY seq LIMIT _n)
      UNION ALL
      (SELECT ctid FROM @schema@.messages WHERE _reverse AND sink || '' = _sink AND rank = -2 AND seq > _after AND seq < _before ORDER BY seq DESC LIMIT _n));
  ELSE
    _after := greatest(_after, (SELECT head - 1 FROM @schema@.folds WHERE sink = _sink));
    _rows := ARRAY(
      (SELECT ctid FROM @schema@.messages WHERE NOT _reverse AND sink = _sink AND rank > -2 AND seq > _after AND seq < _before ORDER BY seq LIMIT _n)
      UNION ALL
      (SELECT ctid FROM @schema@.messages WHERE _reverse AND sink = _sink AND rank > -2 AND seq > _after AND seq < _before ORDER BY seq DESC LIMIT _n));
  END IF;

  FOR _seq, _due, _rank, _id_hash, _accepted, _key, _data, _note, _lane, _behind, _held IN
    SELECT m.seq, coalesce(s.due, 0), rank, id_hash, accepted, key, CASE WHEN _with_data THEN data END, s.note, m.lane, s.front IS NOT TRUE,
           (SELECT h.rank FROM @schema@.messages h WHERE h.key = m.key AND h.rank < -1 ORDER BY h.rank LIMIT 1) IS NOT NULL
    FROM (SELECT * FROM @schema@.messages WHERE ctid = ANY (_rows) ORDER BY CASE WHEN _reverse THEN -seq ELSE seq END LIMIT _n) m
    LEFT JOIN LATERAL (SELECT * FROM @schema@.states WHERE seq = m.seq LIMIT 1) s ON true
  LOOP
    IF _limit = 0 OR _with_data AND _max_bytes <= 0 THEN
      _seq := NULL; _data := NULL; _note := NULL;
      RETURN NEXT;
      RETURN;
    END IF;
    RETURN NEXT;
    _limit := _limit - 1;
    _max_bytes := _max_bytes - coalesce(octet_length(_data), 0);
  END LOOP;
END
$$;
