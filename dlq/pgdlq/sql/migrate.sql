-- Brings one schema to format version @version@, in one transaction. It is safe
-- to run again, and from many connections at once. A table, type or function
-- that is in the way stops it, and nothing changes.
DO $setup$
DECLARE
  _schema  text := $$@name@$$;
  _version integer;
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('parsec set-up ' || _schema, 0));

-- IF NOT EXISTS would ask for the right to create what is already there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = _schema) THEN
  CREATE SCHEMA @schema@;
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = _schema AND tablename = 'parsec_format') THEN
  CREATE TABLE @schema@.parsec_format (
    identity uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    version  integer NOT NULL
  );
  INSERT INTO @schema@.parsec_format (version) VALUES (0);
END IF;

SELECT version INTO STRICT _version FROM @schema@.parsec_format WHERE identity IS NOT NULL;
IF _version > @version@ THEN
  RAISE 'schema % has format version %, which is newer than @version@', _schema, _version;
END IF;

@migrations@
UPDATE @schema@.parsec_format SET version = @version@ WHERE version < @version@;
END
$setup$;
