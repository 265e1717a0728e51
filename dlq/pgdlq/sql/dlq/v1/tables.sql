-- The tables.
--
-- A record is known by its sink's number and a key that grows within the sink:
-- Unix milliseconds * 1000 + a counter. Its item id is
-- <key / 1000>-<sink * 1000 + key % 1000>.

CREATE TABLE @schema@.sinks (
  name       text COLLATE "C" PRIMARY KEY,
  number     integer GENERATED ALWAYS AS IDENTITY UNIQUE,
  count      bigint NOT NULL DEFAULT 0,
  trimmed    bigint NOT NULL DEFAULT 0,
  last_key   bigint NOT NULL DEFAULT 0,
  -- Three marks let queries start past dead index entries, vacuumed or not.
  head       bigint NOT NULL DEFAULT 0,            -- no record has a lower key
  leased_to  bigint NOT NULL DEFAULT 0,            -- records up to this key have a row in lineages
  due_floor  timestamptz NOT NULL DEFAULT 'epoch', -- no lineage is due earlier
  -- Records added in each of 49 hours, with the present one in the middle.
  first_hour integer NOT NULL DEFAULT 0,
  hourly     integer[] NOT NULL DEFAULT '{}',
  -- The result of the last add. It moves to receipts only when another writer comes,
  -- which spares a lone writer one row for each write.
  writer     text COLLATE "C",
  seq        bigint,
  first_key  bigint,
  taken      integer,
  skipped    integer[],
  pruned_at  timestamptz NOT NULL DEFAULT 'epoch'
) WITH (fillfactor = 50);

CREATE TABLE @schema@.records (
  sink     integer NOT NULL,
  attempts integer NOT NULL,
  key      bigint NOT NULL,
  at       timestamptz NOT NULL,
  lineage  bigint, -- the key of the lineage's first record; NULL in that record
  reason   text NOT NULL,
  error    text NOT NULL,
  data     bytea NOT NULL,
  PRIMARY KEY (sink, key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
-- Compressing a large body takes longer than writing it, and holds the sink's lock.
ALTER TABLE @schema@.records ALTER data SET STORAGE EXTERNAL;
CREATE INDEX records_by_lineage ON @schema@.records (lineage) WHERE lineage IS NOT NULL;

-- A lineage has a row from its first lease until its last record goes.
CREATE TABLE @schema@.lineages (
  sink    integer NOT NULL,
  expired integer NOT NULL DEFAULT 0,
  root    bigint NOT NULL,
  due     timestamptz NOT NULL, -- the end of the lease or, with no holder, the not-before time
  holder  text COLLATE "C",
  note    bytea,
  PRIMARY KEY (root, sink)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
-- The predicate keeps look-ups by root off this index, whatever the statistics say.
CREATE INDEX lineages_by_due ON @schema@.lineages (sink, due) WHERE due IS NOT NULL;

-- The result of each writer's last add.
CREATE TABLE @schema@.receipts (
  sink      integer NOT NULL,
  writer    text COLLATE "C" NOT NULL,
  seq       bigint NOT NULL,
  first_key bigint NOT NULL,
  taken     integer NOT NULL,
  skipped   integer[],
  at        timestamptz NOT NULL,
  PRIMARY KEY (sink, writer)
) WITH (fillfactor = 50);

-- Records with the state of their lineages. Here and below, "sink + 0" keeps a
-- search by lineage off the primary key, and subqueries stand in for joins, so
-- that each look-up has only one plan.
CREATE VIEW @schema@.entries AS
SELECT r.*, coalesce(r.lineage, r.key) AS root, l.holder, l.expired, l.note,
       CASE WHEN r.lineage IS NULL THEN ARRAY[r.key]
            ELSE ARRAY(SELECT f.key FROM @schema@.records f WHERE f.sink = r.sink AND f.key = r.lineage)
       END || ARRAY(SELECT m.key FROM @schema@.records m
                    WHERE m.lineage = coalesce(r.lineage, r.key) AND m.sink + 0 = r.sink ORDER BY m.key) AS members
FROM @schema@.records r
LEFT JOIN LATERAL (SELECT holder, expired, note FROM @schema@.lineages
                   WHERE sink = r.sink AND root = coalesce(r.lineage, r.key) LIMIT 1) l ON true;

-- A record as the routines return it. Each fills the fields that its caller needs.
CREATE TYPE @schema@.entry AS (
  sink integer, key bigint, at timestamptz, attempts integer, reason text, error text,
  lineage bigint, data bytea, note bytea, members bigint[], sink_name text, busy boolean, expired integer
);
