-- Returns a store's format version, the revision of its routines, and its
-- identity. The object ids tell a restored or cloned store from its original.
SELECT version,
       coalesce(substring(obj_description(tableoid, 'pg_class') FROM '^routines (\d+)$')::integer, 0),
       concat_ws('/', identity, tableoid, (SELECT oid FROM pg_database WHERE datname = current_database()))
FROM @schema@.@format@
