-- ARGV: queue; 'paused', 'concurrency' or 'rate'; and its numbers, of which there are none to unset it.
return atomically(function()
  local queue, set = ARGV[1], settings(ARGV[1])
  local first, second = tonumber(ARGV[3]), tonumber(ARGV[4])
  if ARGV[2] ~= 'rate' then
    set[ARGV[2]] = first
  elseif set.jobs ~= first or set.period ~= second then
    set.jobs, set.period = first, second
    discard('claims:' .. queue)
  end
  if next(set) then
    apply('HSET', 'queues', { queue, cmsgpack.pack(set) })
  else
    apply('HDEL', 'queues', { queue })
  end
  woken[queue] = true
  send_and_wake()
end)
