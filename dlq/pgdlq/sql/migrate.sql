-- Brings @format@ in one schema to version @version@, with revision @revision@ of
-- its routines, in one transaction. It is safe to run again, and from many
-- connections at once. A table, type or routine that is in the way stops it, and
-- nothing changes.
DO $setup$
DECLARE
  _schema  text := $$@name@$$;
  _version integer;
  _found   record;
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('parsec set-up ' || _schema, 0));

-- IF NOT EXISTS would ask for the right to create what is already there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = _schema) THEN
  CREATE SCHEMA @schema@;
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = _schema AND tablename = '@format@') THEN
  CREATE TABLE @schema@.@format@ (
    identity uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    version  integer NOT NULL
  );
  INSERT INTO @schema@.@format@ (version) VALUES (0);
END IF;

SELECT version INTO STRICT _version FROM @schema@.@format@ WHERE identity IS NOT NULL;
IF _version > @version@ THEN
  RAISE 'schema % has format version %, which is newer than @version@', _schema, _version;
END IF;

-- CREATE OR REPLACE would overwrite someone else's routine without a word.
SELECT proname INTO _found FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE _version = 0 AND nspname = _schema AND proname = ANY ('{@routine_names@}');
IF FOUND THEN
  RAISE duplicate_function USING MESSAGE = format('routine "%s" already exists', _found.proname);
END IF;

@tables@
-- The revision is kept in a comment, since adding a column would lock out readers.
IF (SELECT coalesce(substring(obj_description(tableoid, 'pg_class') FROM '^routines (\d+)$')::integer, 0)
    FROM @schema@.@format@) < @revision@ OR _version < @version@ THEN
COMMENT ON TABLE @schema@.@format@ IS 'routines @revision@';
@routines@
END IF;
UPDATE @schema@.@format@ SET version = @version@ WHERE version < @version@;
END
$setup$;
