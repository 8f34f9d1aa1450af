-- Surveys how many jobs queues have. Of a queue: how many are waiting, completed, failed, cancelled, set
-- aside and open; how many are in `scheduled`, and how many of those are due. Of its shelves: how many in all.
return survey(false, function(queue)
  local fields = { 'w' .. queue, 'c' .. queue, 'f' .. queue, 'x' .. queue, 'd' .. queue, 'o' .. queue }
  local row, scheduled = {}, 'scheduled:' .. queue
  for n, value in ipairs(fetch('counts', fields)) do row[n] = read_count(value) end
  row[7], row[8] = call('ZCARD', scheduled), call('ZCOUNT', scheduled, '-inf', now)
  return row
end, function(shelf, jobs)
  return (jobs or 0) + call('ZCARD', shelf)
end)
