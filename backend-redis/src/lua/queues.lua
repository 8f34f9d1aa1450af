-- Surveys queues' settings and backlogs. Of a queue: whether it is paused; its concurrency and its rate's jobs
-- and period; the same three for its tenants; and the time of its first scheduled job if that is due. Of its
-- shelves: the earliest due time.
return survey(true, function(queue)
  local set, due = settings(queue), whole(select(2, due_members('scheduled:' .. queue, now, 1))[1], 0)
  return {
    set.paused or false, set.concurrency or false, set.jobs or false, set.period or false,
    set.tenant_concurrency or false, set.tenant_jobs or false, set.tenant_period or false, due or false,
  }
end, function(shelf, oldest, from)
  -- This reads the first job of each lane. A member ends with a due time and an id, unless it is damaged.
  local first = call('ZRANGE', shelf, from or '-', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  while first do
    local due = #first >= 24 and whole(unpack_bytes('>I6', first, #first - 21), 0, LATEST)
    if due then oldest = math.min(due, oldest or due) end
    from = '(' .. (due and sub(first, 1, -23) .. '\255' or first)
    first, shelf_reads = call('ZRANGE', shelf, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1], shelf_reads - 1
    if first and shelf_reads <= 0 then return oldest, from end
  end
  return oldest
end)
