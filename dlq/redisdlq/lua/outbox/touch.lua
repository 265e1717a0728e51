-- Comes before a script that only reads, so that WAIT covers all that it saw.
call('HSET', meta, 'sizes', saved_sizes)
