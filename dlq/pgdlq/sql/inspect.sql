-- What the catalog says of a schema, before any of its tables is read.
--   $1, $2  the names of the schema and of its format table
-- Returns the server's version number, the database's encoding, and whether
-- that table exists.
SELECT current_setting('server_version_num')::integer,
       current_setting('server_encoding'),
       EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $2)
