-- ARGV: a stop's text, and how many to keep.
return atomically(function()
  -- Only damage makes a score so high that the next cannot follow it.
  apply('ZREM', 'stops', call('ZRANGE', 'stops', '1e15', '+inf', 'BYSCORE'))
  local last = math.max(tonumber(call('ZRANGE', 'stops', -1, -1, 'WITHSCORES')[2]) or 0, 0)
  apply('ZADD', 'stops', { last + 1, ARGV[1] })
  apply('ZREM', 'stops', call('ZRANGE', 'stops', 0, -1 - ARGV[2]))
end)
