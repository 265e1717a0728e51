-- Returns a store's format version and identity. The object ids tell a restored
-- or cloned store from its original.
SELECT version,
       concat_ws('/', identity, tableoid, (SELECT oid FROM pg_database WHERE datname = current_database()))
FROM @schema@.parsec_format
