-- The outbox's tables. README.md explains their shape.
--
-- A bigint time is Unix microseconds on the caller's clock, and a timestamptz is
-- on the server's. A lane is its sink, tenant and part in one value that sorts
-- as they do, and a key is a lane followed by an order key.
--
-- An index whose predicate is "IS NOT NULL" can serve only a search by that
-- column, so no statistics can make the planner use it for another.
--
-- Messages are vacuumed once they have gone. A vacuum of a backlog that only
-- waits would write all of it again, and free nothing.

ALTER TABLE @schema@.outbox_format ADD max_body_bytes integer NOT NULL DEFAULT 16777216;

-- What never changes about a message, unless it becomes a hold.
CREATE TABLE @schema@.messages (
  seq      bigint NOT NULL,
  id_hash  bigint,
  accepted bigint NOT NULL,
  rank     smallint NOT NULL, -- -2 is a hold, -1 a replay, 0 any other
  sink     text COLLATE "C" NOT NULL,
  lane     bytea,
  key      bytea,
  data     bytea,
  PRIMARY KEY (sink, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_threshold = -1);
-- Compressing a large body takes longer than writing it, and holds the sink's lock.
ALTER TABLE @schema@.messages ALTER data SET STORAGE EXTERNAL;
CREATE INDEX messages_by_id ON @schema@.messages (id_hash, seq) WHERE id_hash IS NOT NULL AND rank > -2;
CREATE INDEX messages_by_lane ON @schema@.messages (lane, seq) WHERE lane IS NOT NULL AND rank > -2;
CREATE INDEX messages_by_key ON @schema@.messages (key, rank, seq) WHERE key IS NOT NULL;
CREATE INDEX messages_holds ON @schema@.messages ((sink || ''), seq) WHERE rank = -2;

-- What does change. A message that is behind has no row until it has a due time or a note.
CREATE TABLE @schema@.states (
  seq   bigint PRIMARY KEY,
  due   bigint NOT NULL,
  front boolean NOT NULL, -- false if it is behind another row of its key
  lane  bytea,            -- NULL for a hold
  note  bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_threshold = -1);
CREATE INDEX states_queues ON @schema@.states (lane, due, seq) WHERE front AND lane IS NOT NULL;

-- Each write to a sink appends a row. Puts keep one series and settles another, so
-- neither waits for the other. The last rows of the two add up to the sink's totals.
CREATE TABLE @schema@.totals (
  n             bigint NOT NULL,
  count         bigint NOT NULL,
  holds         bigint NOT NULL,
  last_seq      bigint NOT NULL, -- 0 from a settle
  history_bytes bigint NOT NULL, -- what this sink's calls added to the history, less what they dropped
  by_put        boolean NOT NULL,
  sink          text COLLATE "C" NOT NULL,
  lanes         bytea[],         -- the lanes whose counts this write changed,
  deltas        integer[],       -- and by how much
  PRIMARY KEY (sink, by_put, n)
);
ALTER TABLE @schema@.totals ALTER lanes SET STORAGE EXTERNAL;

-- For each sink ever written, the last rows of totals that were added into lanes.
CREATE TABLE @schema@.folds (
  sink     text COLLATE "C" PRIMARY KEY,
  put_n    bigint NOT NULL DEFAULT 0,
  settle_n bigint NOT NULL DEFAULT 0,
  last_seq bigint NOT NULL DEFAULT 0,
  head     bigint NOT NULL DEFAULT 0 -- no message has a lower seq
) WITH (fillfactor = 50);

-- The lanes that had messages at their sink's last fold.
CREATE TABLE @schema@.lanes (
  count bigint NOT NULL,
  head  bigint NOT NULL, -- no message has a lower seq
  lane  bytea PRIMARY KEY
) WITH (fillfactor = 70);

-- The last minute's puts, from which come notices and the next seq.
CREATE TABLE @schema@.puts (
  last_seq bigint PRIMARY KEY,
  expires  timestamptz NOT NULL,
  writer   text COLLATE "C", -- NULL for a move of arrivals
  lanes    bytea[] NOT NULL,
  timed    boolean[] NOT NULL
);
ALTER TABLE @schema@.puts ALTER lanes SET STORAGE EXTERNAL;

-- The result of each writer's last put.
CREATE TABLE @schema@.writers (
  n         bigint NOT NULL,
  first_seq bigint NOT NULL,
  expires   timestamptz,
  writer    text COLLATE "C" NOT NULL,
  outcomes  smallint[] NOT NULL,
  PRIMARY KEY (writer, n)
);
CREATE INDEX writers_by_expiry ON @schema@.writers (expires) WHERE expires IS NOT NULL;

CREATE TABLE @schema@.unique_ids (
  id      uuid PRIMARY KEY,
  until   bigint NOT NULL,
  expires timestamptz
);
CREATE INDEX unique_ids_by_expiry ON @schema@.unique_ids (expires) WHERE expires IS NOT NULL;

-- Leases, pauses and the states of tenants.
CREATE TABLE @schema@.shared_entries (
  version bigint PRIMARY KEY,
  expires timestamptz, -- NULL is never
  name    bytea,
  value   bytea
);
CREATE INDEX shared_entries_by_name ON @schema@.shared_entries (name, version) WHERE name IS NOT NULL;
CREATE INDEX shared_entries_by_expiry ON @schema@.shared_entries (expires) WHERE expires IS NOT NULL;

-- Batches of receipts.
CREATE TABLE @schema@.history (
  id   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  at   bigint NOT NULL,
  sink text COLLATE "C" NOT NULL,
  keys bytea NOT NULL,
  data bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE @schema@.history ALTER keys SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL;

-- How far tidy has come, so that searches start past the rows it has deleted.
-- It has one row, whose n grows with each change, so that a search meets no old version.
CREATE TABLE @schema@.marks (
  n            bigint PRIMARY KEY DEFAULT 0,
  last_seq     bigint NOT NULL DEFAULT 0, -- the highest deleted from puts
  version      bigint NOT NULL DEFAULT 0, -- the highest deleted from shared_entries
  history_from bigint NOT NULL DEFAULT 0,
  expires_from timestamptz NOT NULL DEFAULT 'epoch',
  restarted    timestamptz NOT NULL DEFAULT 'epoch' -- when the last two were ignored
);
INSERT INTO @schema@.marks DEFAULT VALUES;

-- Messages from senders' own transactions, until they are moved to messages.
-- One from Go is encoded in data. One from SQL has a message_id, and its body in data.
CREATE TABLE @schema@.arrivals (
  id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  xid        xid8 DEFAULT pg_current_xact_id(),
  accepted   bigint NOT NULL,
  send_at    bigint NOT NULL,
  sink       text NOT NULL,
  data       bytea NOT NULL,
  message_id text,
  tenant     text,
  order_key  text,
  subject    text,
  recipient  text, -- JSON, as is headers
  headers    text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE @schema@.arrivals ALTER data SET STORAGE EXTERNAL;
CREATE INDEX arrivals_by_xid ON @schema@.arrivals (xid) WHERE xid IS NOT NULL;

-- Each role gets the rights that it has on the format 1 outbox or, with none, on the DLQ.
FOR _found IN
  SELECT a.privilege_type, CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
  FROM (SELECT relacl, relowner FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE relname = 'records' AND nspname IN (_schema, left(_schema, -length('_outbox')))
        ORDER BY nspname = _schema DESC LIMIT 1) c,
       aclexplode(coalesce(relacl, acldefault('r', relowner))) a
  WHERE a.privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
LOOP
  EXECUTE format('GRANT USAGE ON SCHEMA %I TO %s', _schema, _found.grantee);
  EXECUTE format('GRANT %s ON %s TO %s', _found.privilege_type,
                 (SELECT string_agg(format('%I.%I', _schema, name), ', ') FROM unnest('{@table_names@}'::text[] || '@format@'::text) name),
                 _found.grantee);
END LOOP;
