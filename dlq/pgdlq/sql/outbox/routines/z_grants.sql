-- Who may call what. Only those who may write the outbox, or are granted the
-- right, may enqueue. Where EXECUTE is not everyone's by default, those who may
-- read the outbox get it on the other routines, which run with their own rights.
REVOKE ALL ON FUNCTION @schema@.enqueue, @schema@.enqueue_bytes FROM PUBLIC;
GRANT EXECUTE ON FUNCTION @schema@.add_arrival TO PUBLIC; -- it checks the right to call those two
FOR _found IN
  SELECT p.oid::regprocedure AS routine, a.grantee::regrole
  FROM pg_class c, aclexplode(c.relacl) a, pg_proc p
  WHERE c.oid = $text$@schema@.messages$text$::regclass AND a.grantee <> 0
    AND p.pronamespace = c.relnamespace AND p.proname = ANY ('{@routine_names@}')
    AND a.privilege_type = CASE WHEN p.prosecdef THEN 'INSERT' ELSE 'SELECT' END
LOOP
  EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', _found.routine, _found.grantee);
END LOOP;
