-- Remembers unique ids. One that is known keeps the later time.
--
-- ARGV for each id, the time until which it holds, and the id
call('ZADD', uniques, 'GT', unpack(ARGV))
save()
return 0
