-- Messages that arrive in senders' own transactions. The functions that add them
-- run with their owner's rights, so a sender needs none on any table.

-- check_pairs refuses what is not a JSON object of strings, and returns the bytes of its keys and values.
CREATE OR REPLACE FUNCTION @schema@.check_pairs(_argument text, _pairs jsonb, OUT _bytes bigint) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF jsonb_typeof(_pairs) <> 'object' OR _pairs @? 'strict $.* ? (@.type() != "string")' THEN
    RAISE invalid_parameter_value USING MESSAGE = _argument || ' must be a JSON object whose values are all strings';
  END IF;
  SELECT coalesce(sum(octet_length(key) + octet_length(value)), 0) INTO _bytes FROM jsonb_each_text(_pairs);
END
$$;

CREATE OR REPLACE FUNCTION @schema@.check_sink(_sink text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  IF (octet_length(_sink) <= 128 AND _sink COLLATE "C" ~ '^[A-Za-z0-9._-]+$') IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE =
      format('sink %L is not 1 to 128 letters, digits, ''.'', ''_'' and ''-''', left(_sink, 140));
  END IF;
  RETURN true;
END
$$;

-- new_id is sink.NewID: an id starts with the time, which keeps new ones together in the index.
CREATE OR REPLACE FUNCTION @schema@.new_id(_now timestamptz, OUT _id text) LANGUAGE plpgsql AS $$
DECLARE
  _digits constant text := 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567';
  _moment bigint := @schema@.micros(_now) / 8000;
BEGIN
  -- Two digits of base64 stand for each of base32.
  _id := translate(left(encode(sha256(uuid_send(gen_random_uuid())), 'base64'), 19), 'abcdefghijklmnopqrstuvwxyz0189+/', _digits);
  FOR i IN 0 .. 6 LOOP
    _id := substr(_digits, (_moment >> 5 * i & 31)::integer + 1, 1) || _id;
  END LOOP;
  _id := 'msg_' || _id;
END
$$;

-- enqueue_bytes adds a message that is sent if the transaction commits, and returns its id.
CREATE OR REPLACE FUNCTION @schema@.enqueue_bytes(
  sink text, body bytea, tenant text DEFAULT NULL, order_key text DEFAULT NULL, message_id text DEFAULT NULL,
  subject text DEFAULT NULL, recipient jsonb DEFAULT NULL, headers jsonb DEFAULT NULL, send_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  _now      timestamptz := clock_timestamp();
  _checked  boolean := @schema@.check_sink(sink);
  _max_body integer := (SELECT max_body_bytes FROM @schema@.outbox_format);
  -- An id of ordinary length is free, as it is in Go.
  _metadata bigint := coalesce(octet_length(subject), 0) + greatest(octet_length(message_id) - 256, 0);
  _problem  text;
BEGIN
  IF recipient IS NOT NULL THEN
    _metadata := _metadata + @schema@.check_pairs('recipient', recipient);
  END IF;
  IF headers IS NOT NULL THEN
    _metadata := _metadata + @schema@.check_pairs('headers', headers);
  END IF;
  -- In a SQL_ASCII database, convert_to refuses a tenant or key that is not UTF-8.
  _problem := CASE
    WHEN body IS NULL THEN 'body is NULL; pass '''' for an empty one'
    WHEN octet_length(body) > _max_body THEN
      format('body is %s bytes, over the limit of %s (MaxBodyBytes, or max_body_bytes in a config file)', octet_length(body), _max_body)
    WHEN octet_length(convert_to(tenant, 'UTF8')) > 256 THEN format('tenant is %s bytes, over the limit of 256', octet_length(tenant))
    WHEN octet_length(convert_to(order_key, 'UTF8')) > 256 THEN format('order_key is %s bytes, over the limit of 256', octet_length(order_key))
    WHEN _metadata > 262144 THEN
      format('headers, recipient, subject and message_id are %s bytes together, over the limit of 262144 (256 KiB)', _metadata)
    WHEN order_key <> '' AND send_at IS NOT NULL THEN 'order_key cannot be used together with send_at; leave one out'
    WHEN send_at > _now + interval '10 years' THEN format('send_at %s is more than ten years away', send_at)
  END;
  IF _problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = _problem;
  END IF;

  IF coalesce(message_id, '') = '' THEN
    message_id := @schema@.new_id(_now);
  END IF;
  INSERT INTO @schema@.arrivals VALUES (
    DEFAULT, DEFAULT, @schema@.micros(_now), CASE WHEN send_at > _now THEN @schema@.micros(send_at) ELSE 0 END,
    sink, body, message_id, tenant, order_key, subject, recipient::text, headers::text);
  RETURN message_id;
END
$$;

-- enqueue is enqueue_bytes for a body of text, which is sent as UTF-8.
CREATE OR REPLACE FUNCTION @schema@.enqueue(
  sink text, body text, tenant text DEFAULT NULL, order_key text DEFAULT NULL, message_id text DEFAULT NULL,
  subject text DEFAULT NULL, recipient jsonb DEFAULT NULL, headers jsonb DEFAULT NULL, send_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN @schema@.enqueue_bytes(sink, convert_to(body, 'UTF8'), tenant, order_key, message_id, subject, recipient, headers, send_at);
END
$$;

-- own_identity is the outbox's identity, as format.sql gives it. That never changes
-- within a database, so a connection reads it once, when it plans the caller.
CREATE OR REPLACE FUNCTION @schema@.own_identity(OUT _identity text) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  -- A snapshot from before the outbox gets an error, since a NULL would be kept.
  SELECT concat_ws('/', identity, tableoid, (SELECT oid FROM pg_database WHERE datname = current_database()))
  INTO STRICT _identity FROM @schema@.outbox_format;
END
$$;

-- add_arrival adds a message that Parsec has checked and encoded. It serves any
-- role that may call enqueue or enqueue_bytes, so that one grant covers Go and SQL.
--   _identity    that of the outbox which the caller means
CREATE OR REPLACE FUNCTION @schema@.add_arrival(_identity text, _sink text, _data bytea, _accepted bigint, _send_at bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  _role    text := coalesce(nullif(current_setting('role'), 'none'), session_user);
  _checked boolean := @schema@.check_sink(_sink);
BEGIN
  IF NOT has_function_privilege(_role, $text$@schema@.enqueue$text$::regproc, 'EXECUTE')
     AND NOT has_function_privilege(_role, $text$@schema@.enqueue_bytes$text$::regproc, 'EXECUTE')
     AND NOT has_table_privilege(_role, $text$@schema@.arrivals$text$::regclass, 'INSERT') THEN
    RAISE insufficient_privilege USING MESSAGE =
      format('permission denied for role %s; grant it EXECUTE on the function %s', _role, $text$@schema@.enqueue$text$);
  END IF;
  IF octet_length(_data) > 314572800 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the message is over the limit of 300 MiB';
  END IF;
  IF _identity IS DISTINCT FROM @schema@.own_identity() THEN
    RAISE invalid_schema_name USING MESSAGE = 'this database has another Parsec outbox';
  END IF;
  INSERT INTO @schema@.arrivals (accepted, send_at, sink, data) VALUES (_accepted, _send_at, _sink, _data);
END
$$;

-- connected_at is a time at which this connection was open: that at which it planned the caller.
CREATE OR REPLACE FUNCTION @schema@.connected_at(OUT _at bigint) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  _at := @schema@.micros(clock_timestamp());
END
$$;

-- still_holds says whether to trust a snapshot. A crash or a failover can undo what it saw, and give its
-- transactions' ids out again. Either ends every connection, so it holds for one that was open when it was taken.
--   _seen           "<snapshot> <when its server started> <when it was taken>", or NULL
CREATE OR REPLACE FUNCTION @schema@.still_holds(_seen text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (split_part(_seen, ' ', 2)::bigint = @schema@.micros(pg_postmaster_start_time())
          AND split_part(_seen, ' ', 3)::bigint >= @schema@.connected_at()
          AND pg_snapshot_xmax(split_part(_seen, ' ', 1)::pg_snapshot) <= pg_snapshot_xmax(pg_current_snapshot())) IS TRUE;
END
$$;

-- arrivals_from returns an id below which every committed arrival has been moved, or NULL if all have.
--   _seen, _from    every arrival that the snapshot in _seen could see, and whose id is below _from, has been moved
CREATE OR REPLACE FUNCTION @schema@.arrivals_from(_seen text, _from bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
  _then pg_snapshot := split_part(_seen, ' ', 1);
  _now  pg_snapshot := pg_current_snapshot();
BEGIN
  IF NOT @schema@.still_holds(_seen) THEN
    RETURN 0;
  ELSIF _then::text = _now::text THEN -- no transaction has ended since
    RETURN _from;
  END IF;
  PERFORM @schema@.pin_plans();
  -- Ids are not in commit order, so the search starts at the lowest id of any
  -- transaction that has ended since, and not behind all the rows that have gone.
  RETURN (SELECT least(_from, min(id))
          FROM (SELECT (SELECT min(id) FROM (SELECT id FROM @schema@.arrivals WHERE xid >= x AND xid <= x ORDER BY xid) own) AS id
                FROM pg_snapshot_xip(_then) x WHERE pg_visible_in_snapshot(x, _now)
                UNION ALL
                (SELECT id FROM @schema@.arrivals WHERE xid >= pg_snapshot_xmax(_then) AND xid < pg_snapshot_xmax(_now) ORDER BY xid)) ended);
END
$$;

CREATE OR REPLACE FUNCTION @schema@.has_arrivals(_seen text, _from bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  _from := @schema@.arrivals_from(_seen, _from);
  IF _from IS NULL THEN
    RETURN false;
  END IF;
  RETURN (SELECT id FROM @schema@.arrivals WHERE id >= _from ORDER BY id LIMIT 1) IS NOT NULL;
END
$$;

-- read_arrivals returns the oldest arrivals, and then a row with only the last three columns.
--   _seen, _from    see arrivals_from
-- The last row has
--   _snapshot       the next _seen
--   _first, _next   the lowest id that was looked at, and the first that was left for another call, or NULL
CREATE OR REPLACE FUNCTION @schema@.read_arrivals(_seen text, _from bigint, _limit integer, _max_bytes bigint)
RETURNS TABLE (_id bigint, _accepted bigint, _send_at bigint, _sink text, _data bytea, _message_id text, _tenant text,
               _order_key text, _subject text, _recipient text, _headers text, _snapshot text, _first bigint, _next bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  _from := @schema@.arrivals_from(_seen, _from);
  IF NOT pg_is_in_recovery() THEN -- a standby's snapshots list no running transactions
    _snapshot := concat_ws(' ', pg_current_snapshot(), @schema@.micros(pg_postmaster_start_time()), @schema@.micros(clock_timestamp()));
  END IF;
  IF _from IS NULL THEN
    RETURN NEXT;
    RETURN;
  END IF;

  PERFORM @schema@.pin_plans();
  FOR _id, _accepted, _send_at, _sink, _data, _message_id, _tenant, _order_key, _subject, _recipient, _headers IN
    SELECT id, accepted, send_at, sink, data, message_id, tenant, order_key, subject, recipient, headers
    FROM @schema@.arrivals WHERE id >= _from ORDER BY id LIMIT _limit + 1
  LOOP
    IF _limit = 0 OR _max_bytes <= 0 THEN
      _next := _id;
      EXIT;
    END IF;
    RETURN NEXT;
    _limit := _limit - 1;
    _max_bytes := _max_bytes - octet_length(_data) - octet_length(concat(_message_id, _subject, _recipient, _headers));
  END LOOP;
  _id := NULL; _data := NULL;
  _first := _from;
  RETURN NEXT;
END
$$;

-- limit_bodies sets the largest body that enqueue and enqueue_bytes take.
CREATE OR REPLACE PROCEDURE @schema@.limit_bodies(_bytes integer, OUT _changed boolean) LANGUAGE plpgsql AS $$
BEGIN
  UPDATE @schema@.outbox_format SET max_body_bytes = _bytes WHERE max_body_bytes <> _bytes;
  _changed := FOUND;
END
$$;
