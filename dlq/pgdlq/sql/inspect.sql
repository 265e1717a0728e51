-- What the catalog says of a schema, before any of its tables is read.
--   $1  the schema's name
-- Returns the server's version number, the database's encoding, and whether
-- the schema has a format table.
SELECT current_setting('server_version_num')::integer,
       current_setting('server_encoding'),
       EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'parsec_format')
