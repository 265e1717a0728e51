-- Records the format version, for a role that may not run migrate.sql.
UPDATE @schema@.@format@ SET version = @version@ WHERE version < @version@
