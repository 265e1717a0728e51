-- What endangers a store's data, or stops it from being written.
--   $1, $2  the names of the schema and of the tables that are written
-- Returns whether fsync is off, synchronous_commit is off, autovacuum is off,
-- the connection is read-only, and the role lacks a right on a table.
SELECT current_setting('fsync') = 'off',
       current_setting('synchronous_commit') = 'off',
       current_setting('autovacuum') = 'off',
       current_setting('transaction_read_only') = 'on',
       EXISTS (SELECT
               FROM unnest($2) AS name,
                    unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
               WHERE NOT has_table_privilege(format('%I.%I', $1, name), privilege))
